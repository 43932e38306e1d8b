//! Copies between buffers and files.

use crate::support::{kind_of, Rig};
use gpumem::*;
use std::fs;

#[test]
fn slices_go_to_a_file_and_come_back_alone_and_in_a_batch() -> Result<()> {
    let rig = Rig::new()?;
    let path = std::env::temp_dir().join(format!("gpumem-rust-file-{}", std::process::id()));
    let mut words = DeviceBuffer::from_slice(&rig.context, &[1u16, 2, 3, 4])?;
    rig.delay()?;
    words.slice_mut(3..)?.fill_async(9, &rig.stream)?;
    words.slice(1..)?.copy_to_file(&path)?;
    assert_eq!(fs::read(&path).unwrap(), [2, 0, 3, 0, 9, 0]);

    assert_eq!(kind_of(words.copy_from_file(&path, 0)), ErrorKind::Io);
    words.slice_mut(1..3)?.copy_from_file(&path, 2)?;
    assert_eq!(words.to_vec()?, [1, 3, 9, 9]);

    let file = fs::File::open(&path).unwrap();
    fs::remove_file(&path).unwrap();
    let mut bytes = PinnedBuffer::from_slice(&rig.context, &[7u8; 3])?;
    let mut last = words.slice_mut(3..)?;
    let mut batch = FileBatch::new();
    batch.push(&mut last, 0);
    batch.push(&mut bytes, 1);
    batch.run(&file)?;
    assert_eq!(words.to_vec()?, [1, 3, 9, 2]);
    assert_eq!(bytes.to_vec()?, [0, 3, 0]);
    Ok(())
}
