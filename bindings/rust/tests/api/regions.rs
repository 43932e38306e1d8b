//! Pausing and resuming.

use crate::support::{kind_of, Rig};
use gpumem::*;
use std::ptr::null_mut;

#[test]
fn a_region_refuses_work_while_paused_and_comes_back_with_its_bytes() -> Result<()> {
    let rig = Rig::new()?;
    let region = rig.context.region("weights")?;
    let options = BufferOptions::default().region(&region);
    let words = DeviceBuffer::from_slice_with(&rig.context, &[1u32, 2, 3], &options)?;
    let options = pointer::PointerOptions::default().region(&region);
    let pool = pointer::PrivatePool::new_in(&region)?;
    let pointers = unsafe {
        [
            pointer::allocate_with(&rig.context, 100, null_mut(), &options)?,
            pool.allocate(1000, null_mut())?,
        ]
    };
    region.pause()?;
    let info = region.info()?;
    assert_eq!((info.name.as_str(), info.paused), ("weights", true));
    assert_eq!((info.live_bytes, info.reserved_bytes), (1112, 0));
    assert_eq!(kind_of(words.to_vec()), ErrorKind::InvalidState);

    region.resume_with(&ResumeOptions::default().keep_host_memory(true))?;
    assert_eq!(words.to_vec()?, [1, 2, 3]);
    assert_ne!(region.info()?.host_bytes, 0);
    unsafe { region.pause_and_discard()? };
    assert!(region.info()?.discarded);
    for address in pointers {
        unsafe { pointer::free_async(address)? };
    }
    region.resume()?;
    assert_eq!(region.info()?.host_bytes, 0);
    region.free()
}
