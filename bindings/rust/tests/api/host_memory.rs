//! The CPU and the GPU never have the same memory at once.

use crate::support::{kind_of, Rig};
use gpumem::*;

type Work = fn(&Rig, &mut PinnedBuffer<u32>) -> Result<()>;

/// Each way to queue a write of ones.
const WRITES: [Work; 6] = [
    |rig, buffer| buffer.fill_async(1, &rig.stream),
    |rig, buffer| buffer.copy_from_async(&[1; 4], &rig.stream),
    |rig, buffer| {
        DeviceBuffer::from_slice(&rig.context, &[1; 4])?.copy_to_async(buffer, &rig.stream)
    },
    |Rig { module, stream, .. }, buffer| unsafe {
        launch!(module.set_words<<<1, 4, 0, stream>>>(buffer, 4u32, 1u32))
    },
    |rig, buffer| {
        let ones = DeviceBuffer::from_slice(&rig.context, &[1; 4])?;
        PitchedCopy::new(2, 2).run_async(buffer, &ones, &rig.stream)
    },
    |rig, buffer| {
        let ones = DeviceBuffer::from_slice(&rig.context, &[1; 4])?;
        let mut batch = CopyBatch::new();
        batch.push(buffer, &ones)?;
        batch.run_async(&rig.stream)
    },
];

#[test]
fn host_access_waits_for_queued_work() -> Result<()> {
    let rig = Rig::new()?;
    for write in WRITES {
        let mut buffer = PinnedBuffer::from_slice(&rig.context, &[0; 4])?;
        rig.delay()?;
        write(&rig, &mut buffer)?;
        assert_eq!(*buffer.host()?, [1; 4]);
    }
    Ok(())
}

#[test]
fn a_replay_is_refused_while_the_host_has_its_memory() -> Result<()> {
    let rig = Rig::new()?;
    // The driver may load a kernel at its first lookup, which must not be inside a capture.
    let _loaded = rig.module.kernel("set_words")?;
    for write in WRITES {
        let mut buffer = PinnedBuffer::from_slice(&rig.context, &[0; 4])?;
        rig.stream.begin_capture()?;
        write(&rig, &mut buffer)?;
        let graph = rig.stream.end_capture()?;

        let host = buffer.host()?;
        assert_eq!(kind_of(graph.launch(&rig.stream)), ErrorKind::InvalidState);
        assert_eq!(*host, [0; 4]);
        drop(host);
        rig.delay()?;
        graph.launch(&rig.stream)?;
        assert_eq!(*buffer.host()?, [1; 4]);

        std::mem::forget(buffer.host()?);
        assert_eq!(kind_of(graph.launch(&rig.stream)), ErrorKind::InvalidState);
    }
    Ok(())
}

#[test]
fn a_captured_zeroing_is_kept_from_the_host_too() -> Result<()> {
    let Rig {
        context, stream, ..
    } = Rig::new()?;
    stream.begin_capture()?;
    let options = BufferOptions::default().stream(&stream);
    let mut buffer = PinnedBuffer::<u8>::zeroed_with(&context, 4, &options)?;
    let graph = stream.end_capture()?;
    let host = buffer.host()?;
    assert_eq!(*host, [0; 4]);
    assert_eq!(kind_of(graph.launch(&stream)), ErrorKind::InvalidState);
    Ok(())
}

#[test]
fn a_replay_is_refused_while_its_heap_is_gathered() -> Result<()> {
    let context = Context::new()?;
    let stream = Stream::new(&context)?;
    let mut heap = Heap::new(&context, 4096)?;
    stream.begin_capture()?;
    heap.reset(&stream)?;
    let graph = stream.end_capture()?;
    graph.launch(&stream)?;
    let nulls = PinnedBuffer::<DevicePointer>::zeroed(&context, 1 << 20)?;

    // The gather has no room for its offsets, so the callback runs in the middle of it.
    let (sender, replays) = std::sync::mpsc::sync_channel(8);
    context.set_limit(Some(0))?;
    context.set_pressure_callback(move |_, _| sender.send(graph.launch(&stream)).unwrap())?;
    assert_eq!(
        kind_of(heap.gather_with::<Device>(&nulls, &GatherOptions::default().allow_null(true))),
        ErrorKind::OutOfDeviceMemory
    );
    assert_eq!(
        kind_of(replays.try_recv().unwrap()),
        ErrorKind::InvalidState
    );
    Ok(())
}

#[test]
fn an_upload_takes_its_bytes_even_from_pinned_memory() -> Result<()> {
    let rig = Rig::new()?;
    let mut pinned = PinnedBuffer::from_slice(&rig.context, &[1u32; 300_000])?;
    let mut device = DeviceBuffer::zeroed(&rig.context, 300_000)?;
    let mut host = pinned.host()?;
    let (plain, rest) = host.split_at(100_000);
    let (batched, pitched) = rest.split_at(100_000);
    rig.delay()?;
    device
        .slice_mut(..100_000)?
        .copy_from_async(plain, &rig.stream)?;
    let mut middle = device.slice_mut(100_000..200_000)?;
    let mut batch = CopyBatch::new();
    batch.push(&mut middle, batched)?;
    batch.run_async(&rig.stream)?;
    PitchedCopy::new(1000, 100).run_async(
        &mut device.slice_mut(200_000..)?,
        pitched,
        &rig.stream,
    )?;
    host.fill(2);
    assert!(device.to_vec()?.iter().all(|&word| word == 1));
    Ok(())
}

#[test]
fn a_registered_vector_outlives_its_dropped_buffer() -> Result<()> {
    let rig = Rig::new()?;
    let mut registered = PinnedBuffer::register(&rig.context, vec![3u32; 100_000])?;
    registered.host()?[0] = 4;
    let mut device = DeviceBuffer::zeroed(&rig.context, 100_000)?;
    rig.delay()?;
    registered.copy_to_async(&mut device, &rig.stream)?;
    drop(registered);
    assert_eq!(device.to_vec()?.iter().sum::<u32>(), 300_001);
    rig.context.wait()
}

#[test]
fn hints_and_outside_work_keep_the_bytes() -> Result<()> {
    let Rig {
        context,
        module,
        stream,
        ..
    } = Rig::new()?;
    let mut buffer = ManagedBuffer::from_slice(&context, &[1u32, 2, 3])?;
    buffer.advise(Advice::PreferredLocation(Location::Host))?;
    buffer.prefetch(Location::Device(0), &stream)?;
    assert!(buffer.prefetch(Location::Device(-1), &stream).is_err());
    buffer
        .slice_mut(1..)?
        .use_mut_on(&stream, |address| unsafe {
            launch!(module.increment_words<<<1, 2, 0, stream>>>(address, 2u32))
        })??;
    assert_eq!(*buffer.host()?, [1, 3, 4]);
    Ok(())
}
