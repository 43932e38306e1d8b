//! Buffer basics.

use crate::support::{kind_of, Rig};
use gpumem::*;

fn round_trips<K: Kind>() -> Result<()> {
    let context = Context::new()?;
    let stream = Stream::new(&context)?;
    assert_eq!(Buffer::<u64, K>::zeroed(&context, 3)?.to_vec()?, [0; 3]);
    assert_eq!(
        Buffer::<_, K>::from_slice_async(&context, &[1i16, 2], &stream)?.to_vec()?,
        [1, 2]
    );
    let mut buffer = unsafe { Buffer::<u32, K>::uninitialized(&context, 6) }?;
    buffer.copy_from(&[0, 1, 2, 3, 4, 5])?;
    buffer.slice_mut(1..=2)?.copy_from_async(&[7, 8], &stream)?;
    let (mut front, mut back) = buffer.split_at_mut(4)?;
    back.copy_from_device(&front.slice(1..3)?)?;
    front
        .slice_mut(..1)?
        .copy_from_device_async(&back.slice(1..)?, &stream)?;
    let mut host = [0; 4];
    buffer.slice(2..)?.copy_to(&mut host)?;
    assert_eq!(host, [8, 3, 7, 8]);
    let mut pinned = PinnedBuffer::zeroed(&context, 6)?;
    buffer.copy_to_async(&mut pinned, &stream)?;
    assert_eq!(*pinned.host()?, [8, 7, 8, 3, 7, 8]);
    for (mut chunk, value) in buffer.chunks_mut(4)?.zip(1..) {
        chunk.fill_async(value, &stream)?;
    }
    let (address, len) = buffer.into_raw_parts()?;
    assert_eq!(
        kind_of(unsafe { Buffer::<_, K>::from_raw_parts(address, 5) }),
        ErrorKind::SizeMismatch
    );
    let buffer = unsafe { Buffer::<_, K>::from_raw_parts(address, len) }?;
    assert_eq!(buffer.to_vec()?, [1, 1, 1, 1, 2, 2]);
    buffer.free()
}

#[test]
fn buffers_and_slices_of_each_kind_make_round_trips() -> Result<()> {
    round_trips::<Device>()?;
    round_trips::<Pinned>()?;
    round_trips::<Managed>()
}

#[test]
fn every_size_mismatch_is_an_error_and_writes_nothing() -> Result<()> {
    let Rig {
        context, stream, ..
    } = Rig::new()?;
    let mut buffer = DeviceBuffer::from_slice(&context, &[1u8; 4])?;
    for len in [0, 3, 5] {
        let mut host = vec![2; len];
        let mut other = PinnedBuffer::from_slice(&context, &host)?;
        for result in [
            buffer.copy_from(&host),
            buffer.copy_from_async(&host, &stream),
            buffer.copy_to(&mut host),
            buffer.copy_to_async(&mut other, &stream),
            buffer.copy_from_device(&other),
            buffer.copy_from_device_async(&other, &stream),
            CopyBatch::new().push(&mut buffer, &other),
        ] {
            assert_eq!(kind_of(result), ErrorKind::SizeMismatch);
        }
        assert_eq!(
            (buffer.to_vec()?, other.to_vec()?, host),
            (vec![1; 4], vec![2; len], vec![2; len])
        );
    }
    Ok(())
}

#[test]
fn overflows_and_bad_ranges_are_errors() -> Result<()> {
    let Rig {
        context, stream, ..
    } = Rig::new()?;
    assert_eq!(
        kind_of(DeviceBuffer::<u64>::zeroed(&context, usize::MAX / 8 + 2)),
        ErrorKind::OutOfRange
    );
    let mut buffer = DeviceBuffer::<u64>::zeroed(&context, 4)?;
    assert_eq!(
        kind_of(buffer.resize(usize::MAX, 0, &stream)),
        ErrorKind::OutOfRange
    );
    assert_eq!(kind_of(buffer.slice(..=usize::MAX)), ErrorKind::OutOfRange);
    assert_eq!(
        kind_of(buffer.slice(..2)?.slice(..3)),
        ErrorKind::OutOfRange
    );
    assert_eq!(kind_of(buffer.split_at(5)), ErrorKind::OutOfRange);
    assert_eq!(kind_of(buffer.chunks(0)), ErrorKind::InvalidArgument);
    let options = BufferOptions::default().alignment(3);
    assert_eq!(
        kind_of(DeviceBuffer::<u64>::zeroed_with(&context, 1, &options)),
        ErrorKind::InvalidArgument
    );
    Ok(())
}

#[test]
fn empty_buffers_and_zero_size_elements_work() -> Result<()> {
    fn check<T: Plain + PartialEq>(value: T, len: usize) -> Result<()> {
        let context = Context::new()?;
        let stream = Stream::new(&context)?;
        let values = vec![value; len];
        let mut buffer = DeviceBuffer::from_slice(&context, &values)?;
        buffer.fill(value)?;
        let mut pinned = PinnedBuffer::register(&context, values.clone())?;
        buffer.copy_to_async(&mut pinned, &stream)?;
        assert!(*pinned.host()? == values);
        assert_eq!(
            buffer.chunks(2)?.map(|chunk| chunk.len()).sum::<usize>(),
            len
        );
        let (address, len) = buffer.into_raw_parts()?;
        assert!(unsafe { DeviceBuffer::from_raw_parts(address, len) }?.to_vec()? == values);
        Ok(())
    }
    check(1u64, 0)?;
    check((), 5)?;
    check([0u32; 0], 3)
}

#[test]
fn a_buffer_dropped_while_its_download_is_queued_still_arrives() -> Result<()> {
    let rig = Rig::new()?;
    let buffer = DeviceBuffer::from_slice(&rig.context, &[5u32; 1000])?;
    let mut pinned = PinnedBuffer::zeroed(&rig.context, 1000)?;
    rig.delay()?;
    buffer.copy_to_async(&mut pinned, &rig.stream)?;
    drop(buffer);
    let _successor = DeviceBuffer::from_slice(&rig.context, &[6u32; 1000])?;
    assert_eq!(*pinned.host()?, [5; 1000]);
    Ok(())
}

#[test]
fn one_buffer_can_take_three_quarters_of_the_device() {
    crate::support::in_child(
        "buffers::one_buffer_can_take_three_quarters_of_the_device",
        || {
            let context = Context::new()?;
            let len = context.device_memory()?.1 as usize / 4 * 3;
            let mut buffer = unsafe { DeviceBuffer::<u8>::uninitialized(&context, len) }?;
            let mut end = buffer.slice_mut(len - 3..)?;
            end.copy_from(&[1, 2, 3])?;
            assert_eq!(end.to_vec()?, [1, 2, 3]);
            buffer.free()
        },
    );
}

#[test]
fn elements_of_any_size_fill_and_resize() -> Result<()> {
    plain_struct! { #[derive(Debug, PartialEq)] struct Point { x: f32, rest: [u16; 4] } }
    let Rig {
        context, stream, ..
    } = Rig::new()?;
    let (old, new) = (
        Point {
            x: 1.0,
            rest: [2; 4],
        },
        Point {
            x: 3.0,
            rest: [4; 4],
        },
    );
    let single = DeviceBox::new(&context, &old)?;
    assert_eq!(single.get()?, old);
    let mut points = single.into_buffer();
    points.resize(12, new, &stream)?;
    assert_eq!(points.to_vec()?, [&[old][..], &[new; 11]].concat());
    points.resize(2, new, &stream)?;
    assert_eq!(points.to_vec()?, [old, new]);
    Ok(())
}

#[test]
fn pitched_and_batched_copies_stay_inside_their_slices() -> Result<()> {
    let Rig {
        context, stream, ..
    } = Rig::new()?;
    let mut image = DeviceBuffer::<u16>::zeroed(&context, 9)?;
    let square = PitchedCopy::new(2, 2).destination_row_pitch(3);
    square.run_async(&mut image.slice_mut(4..)?, &[1, 2, 3, 4][..], &stream)?;
    assert_eq!(
        kind_of(square.run(&mut image.slice_mut(..4)?, &[9; 4][..])),
        ErrorKind::OutOfRange
    );
    assert_eq!(
        kind_of(square.run(&mut [0; 4][..], &image)),
        ErrorKind::OutOfRange
    );

    let mut rows = [[9; 3]; 3];
    let chunks: Vec<_> = image.chunks(3)?.collect();
    let mut batch = CopyBatch::new();
    for (row, chunk) in rows.iter_mut().zip(&chunks) {
        batch.push(&mut row[..], chunk)?;
    }
    batch.run()?;
    assert_eq!(rows, [[0, 0, 0], [0, 1, 2], [0, 3, 4]]);
    let mut batch = CopyBatch::new();
    batch.push(&mut rows[0][..], &chunks[0])?;
    assert_eq!(
        kind_of(batch.run_async(&stream)),
        ErrorKind::InvalidArgument
    );
    Ok(())
}

#[test]
fn objects_move_between_threads() -> Result<()> {
    fn shared<T: Send + Sync>() {}
    shared::<(
        Context,
        Stream,
        Event,
        Graph,
        Module,
        Kernel,
        Heap,
        Error,
        HostSlice<u8>,
        BorrowedBuffer<u8>,
    )>();
    let mut buffer = DeviceBuffer::<u8>::zeroed(&Context::new()?, 4)?;
    let chunks = buffer.chunks_mut(1)?;
    std::thread::scope(|scope| {
        for (mut chunk, value) in chunks.zip(1..) {
            scope.spawn(move || chunk.fill(value).unwrap());
        }
    });
    assert_eq!(
        std::thread::spawn(move || buffer.to_vec())
            .join()
            .unwrap()?,
        [1, 2, 3, 4]
    );
    Ok(())
}
