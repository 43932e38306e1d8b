//! Sending and receiving, with this one process at both ends.

use crate::support::{kind_of, Rig};
use gpumem::*;
use std::os::unix::net::UnixStream;
use std::time::Duration;

#[test]
fn a_slice_arrives_after_its_work_with_its_metadata() -> Result<()> {
    let (rig, (near, far)) = (Rig::new()?, UnixStream::pair().unwrap());
    let options = BufferOptions::default().own_pages(true);
    let mut words = DeviceBuffer::from_slice_with(&rig.context, &[1u32, 2, 3, 4], &options)?;
    assert_eq!(words.address()? as usize % (2 << 20), 0);
    rig.delay()?;
    words.slice_mut(2..)?.fill_async(9, &rig.stream)?;
    let options = SendOptions::default().read_only(true).metadata(b"rgb");
    words.slice(1..)?.send_with(&near, &options)?;
    words.slice(1..)?.send(&near)?;
    drop(words);

    let mut received = DeviceBuffer::<u32>::receive(&rig.context, &far)?;
    assert_eq!(received.to_vec()?, [2, 9, 9]);
    assert_eq!(received.metadata()?, b"rgb");
    assert_eq!(kind_of(received.fill(0)), ErrorKind::ReadOnly);
    let receive = || DeviceBuffer::<u64>::receive_timeout(&rig.context, &far, Duration::ZERO);
    assert_eq!(kind_of(receive()), ErrorKind::SizeMismatch);
    assert_eq!(kind_of(receive()), ErrorKind::Timeout);
    near.shutdown(std::net::Shutdown::Both).unwrap();
    assert_eq!(kind_of(receive()), ErrorKind::Disconnected);
    Ok(())
}

#[test]
fn a_pair_takes_turns_until_one_side_is_dropped() -> Result<()> {
    let (rig, (near, far)) = (Rig::new()?, UnixStream::pair().unwrap());
    let mut memory = DeviceBuffer::<u32>::zeroed(&rig.context, 2)?;
    let mut here = memory.send_paired(&near, &SendOptions::default())?;
    let mut there = DeviceBuffer::<u32>::receive(&rig.context, &far)?;
    assert_eq!(
        kind_of(here.take_over_timeout(Duration::ZERO)),
        ErrorKind::Timeout
    );
    rig.delay()?;
    there.fill_async(7, &rig.stream)?;
    there.hand_over_async()?;
    here.take_over()?;
    assert_eq!(here.to_vec()?, [7, 7]);
    here.hand_over()?;
    drop(there);
    assert_eq!(kind_of(here.take_over()), ErrorKind::Disconnected);
    Ok(())
}

#[test]
fn a_pointer_that_was_sent_outlives_its_free() -> Result<()> {
    let (context, (near, far)) = (Context::new()?, UnixStream::pair().unwrap());
    let stream = std::ptr::null_mut();
    unsafe {
        let address = pointer::allocate(&context, 8, stream)?;
        pointer::send(address, &near, &SendOptions::default(), stream)?;
        pointer::free_async(address)?;
    }
    assert_eq!(DeviceBuffer::<u16>::receive(&context, &far)?.len(), 4);
    Ok(())
}

#[test]
fn a_ticket_is_good_until_its_pointer_is_freed_and_let_go() -> Result<()> {
    let (context, stream) = (Context::new()?, std::ptr::null_mut());
    let address = unsafe { pointer::allocate(&context, 8, stream)? };
    let ticket = unsafe { pointer::offer(address, stream)? };
    let options = FetchOptions::default().device_ordered(true);
    let fetch = || DeviceBuffer::<u32>::fetch(&context, &ticket, &options);
    let mut first = fetch()?;
    first.fill(3)?;
    unsafe { pointer::free_async(address)? };
    assert_eq!(fetch()?.to_vec()?, [3, 3]);
    drop(first);
    context.wait()?;
    assert_eq!(kind_of(fetch()), ErrorKind::NotFound);
    Ok(())
}
