//! Each setting reaches the library, and can be read back.

use crate::support::kind_of;
use gpumem::*;

#[test]
fn a_buffer_has_the_settings_that_it_was_given() -> Result<()> {
    let context = Context::new()?;
    let stream = Stream::with_options(&context, &StreamOptions::default().priority(-1))?;
    assert_eq!(stream.priority()?, -1);
    let options = BufferOptions::default()
        .stream(&stream)
        .alignment(1 << 16)
        .label("words")
        .max_len(2 << 20);
    let mut words = DeviceBuffer::from_slice_with(&context, &[1u32, 2], &options)?;
    let (address, info) = (words.address()?, words.info()?);
    assert_eq!(
        (address as usize % (1 << 16), words.size_in_bytes()),
        (0, 8)
    );
    assert_eq!((info.kind, &*info.label), (MemoryKind::Device, "words"));

    words.resize(2 << 20, 3, &stream)?;
    assert_eq!(words.use_on(&stream, |first| first.cast_mut())?, address);
    assert_eq!(words.slice(1..3)?.to_vec()?, [2, 3]);
    assert_eq!(
        kind_of(words.resize(3 << 20, 0, &stream)),
        ErrorKind::OutOfRange
    );
    Ok(())
}

#[test]
fn a_context_says_beforehand_whether_it_can_be_rescued() -> Result<()> {
    Context::with_options(&ContextOptions::default())?.check_rescue()?;
    let slabs = Context::with_options(&ContextOptions::default().slabs(true))?;
    assert_eq!(kind_of(slabs.check_rescue()), ErrorKind::Unsupported);
    Ok(())
}

#[test]
fn peaks_are_reset_and_a_pressure_callback_is_removed() -> Result<()> {
    let limit = parse_size("50%", 64 << 20)?;
    let context = Context::with_options(&ContextOptions::default().limit_bytes(limit))?;
    let mut value = DeviceBox::<u64>::zeroed(&context)?;
    value.set(&5)?;
    assert_eq!(value.as_slice().to_vec()?, [5]);
    value.free()?;
    assert_eq!(context.stats(MemoryKind::Device)?.peak_live_bytes, 8);
    context.reset_peaks()?;
    assert_eq!(context.stats(MemoryKind::Device)?.peak_live_bytes, 0);

    let (sender, calls) = std::sync::mpsc::sync_channel(8);
    context.set_pressure_callback(move |kind, _| sender.send(kind).unwrap())?;
    for _ in 0..2 {
        let too_large = DeviceBuffer::<u8>::zeroed(&context, 48 << 20);
        assert_eq!(kind_of(too_large), ErrorKind::OutOfDeviceMemory);
        context.clear_pressure_callback();
    }
    assert_eq!(calls.try_iter().collect::<Vec<_>>(), [MemoryKind::Device]);
    Ok(())
}

#[test]
fn a_buffer_gives_its_context_after_that_is_dropped() -> Result<()> {
    let context = Context::with_options(&ContextOptions::default().limit_bytes(8 << 20))?;
    let buffer = DeviceBuffer::<u8>::zeroed(&context, 6 << 20)?;
    drop(context);
    let second = DeviceBuffer::<u8>::zeroed(&buffer.context()?, 6 << 20);
    assert_eq!(kind_of(second), ErrorKind::OutOfDeviceMemory);
    Ok(())
}
