//! Whole programs on a healthy device.

use crate::support::{kind_of, load, scaled, Rig};
use gpumem::*;
use std::ffi::{c_char, c_void, CString};
use std::ptr::null_mut;
use std::sync::mpsc::channel;
use std::sync::Mutex;
use std::time::Duration;

extern "C" {
    fn dlopen(path: *const c_char, flags: i32) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

fn entry_point(name: &str) -> *mut c_void {
    type Lookup = unsafe extern "C" fn(*const c_char, *mut *mut c_void, i32, u64, *mut i32) -> i32;
    // The version of CUDA whose signatures are used below.
    const VERSION: i32 = 11000;
    let path = CString::new(driver_info().unwrap().path.to_str().unwrap()).unwrap();
    let name = CString::new(name).unwrap();
    let mut function = null_mut();
    unsafe {
        let lookup = dlsym(
            dlopen(path.as_ptr(), 2),
            b"cuGetProcAddress_v2\0".as_ptr().cast(),
        );
        assert!(!lookup.is_null());
        let lookup = std::mem::transmute::<*mut c_void, Lookup>(lookup);
        lookup(name.as_ptr(), &mut function, VERSION, 0, &mut 0);
    }
    assert!(!function.is_null(), "the driver has no {name:?}");
    function
}

/// Calls the driver directly, as another library would.
macro_rules! driver {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        type Function = unsafe extern "C" fn($($type),*) -> i32;
        let address = entry_point(stringify!($name));
        let function = unsafe { std::mem::transmute::<*mut c_void, Function>(address) };
        assert_eq!(unsafe { function($($argument),*) }, 0, stringify!($name));
    }};
}

#[test]
fn a_borrowed_frame_is_processed_and_left_to_its_owner() -> Result<()> {
    let Rig {
        context,
        module,
        stream,
        ..
    } = Rig::new()?;
    for (start, has_own_context) in [(0, false), (256, false), (256, true)] {
        let mut owner: *mut c_void = null_mut();
        if has_own_context {
            driver!(cuCtxCreate(&mut owner => *mut *mut c_void, 0 => u32, 0 => i32));
        } else {
            context.make_current()?;
        }
        let mut frame: *mut u32 = null_mut();
        driver!(cuMemAlloc(&mut frame => *mut *mut u32, 4096 => usize));
        driver!(cuMemsetD32Async(frame => *mut u32, 7 => u32, 1024 => usize, null_mut() => *mut c_void));
        driver!(cuStreamSynchronize(null_mut() => *mut c_void));

        let options = ForeignOptions::default();
        let mut pixels = unsafe {
            BorrowedBuffer::new(&context, &frame, frame.wrapping_add(start), 512, &options)
        }?;
        unsafe { launch!(module.increment_words<<<2, 64, 0, stream>>>(&mut pixels, 512u32)) }?;
        pixels.free()?;

        let options = options.read_only(true);
        let mut whole = unsafe { BorrowedBuffer::new(&context, &frame, frame, 1024, &options) }?;
        let mut expected = vec![7; 1024];
        expected[start..start + 512].fill(8);
        assert_eq!(kind_of(whole.fill(0)), ErrorKind::ReadOnly);
        assert_eq!(whole.to_vec()?, expected);
        whole.free()?;

        let (released, release) = channel();
        let adopted = unsafe {
            AdoptedBuffer::adopt(&context, frame, 1024, &options, move |result| {
                released.send(result).unwrap()
            })
        }?;
        assert!(release.try_recv().is_err());
        adopted.free()?;
        release.recv().unwrap()?;
        driver!(cuMemFree(frame => *mut u32));
        if has_own_context {
            driver!(cuCtxDestroy(owner => *mut c_void));
        }
    }
    Ok(())
}

#[test]
fn sums_on_a_non_blocking_stream_are_right_every_time() -> Result<()> {
    let Rig {
        context,
        module,
        stream,
        ..
    } = Rig::new()?;
    let add = module.kernel("add")?;
    let ramp: Vec<f32> = (0..251_000).map(|index| index as f32).collect();
    let evens: Vec<f32> = ramp.iter().map(|value| 2.0 * value).collect();
    for count in [100_000, 250_000] {
        for round in 0..scaled(300, 10) as usize {
            let x = DeviceBuffer::from_slice(&context, &ramp[2 * round..][..count])?;
            let y = DeviceBuffer::from_slice(&context, &ramp[..count])?;
            let mut sum = DeviceBuffer::<f32>::zeroed(&context, count)?;
            unsafe { launch!(add<<<64, 256, 0, stream>>>(&x, &y, &mut sum, count as u32)) }?;
            assert!(
                sum.to_vec()? == evens[round..][..count],
                "round {round} of {count}"
            );
        }
    }
    Ok(())
}

/// What the kernel writes to a block.
fn marks(tag: u32) -> impl Iterator<Item = u8> {
    let base = (tag + 1).wrapping_mul(0x9E37_79B1);
    (0..12u32).map(move |offset| (base.wrapping_add(offset.wrapping_mul(0x85EB_CA6B)) >> 24) as u8)
}

fn allocate<K: Kind>(
    context: &Context,
    module: &Module,
    heap: &Heap,
    count: u32,
) -> Result<Buffer<DevicePointer, K>> {
    let stream = context.default_stream()?;
    let size = DeviceBox::new(context, &12u64)?;
    let mut blocks = Buffer::zeroed(context, count as usize)?;
    unsafe {
        launch!(module.allocate<<<count / 256 + 1, 256, 0, stream>>>(heap, &mut blocks, count, &size, 1u32, true))
    }?;
    Ok(blocks)
}

#[test]
fn the_host_reads_what_a_million_threads_allocated() -> Result<()> {
    fn through<K: Kind>(
        context: &Context,
        module: &Module,
        count: u32,
        expected: &[u8],
    ) -> Result<()> {
        let mut heap = Heap::new(context, 64 << 20)?;
        let blocks = allocate::<K>(context, module, &heap, count)?;
        let mut gathered = heap.gather::<Pinned>(&blocks)?;
        assert!(*gathered.bytes.host()? == *expected);
        assert!(gathered
            .offsets
            .to_vec()?
            .into_iter()
            .eq((0..=u64::from(count)).map(|index| 12 * index)));
        let first = blocks.slice(..1)?.to_vec()?[0];
        assert_eq!(heap.read_block::<u8>(first, 12)?, expected[..12]);
        assert_eq!(heap.view_block(first)?.to_vec()?, expected[..12]);
        heap.release_block(first)?;
        assert_eq!(kind_of(heap.view_block(first)), ErrorKind::NotFound);
        heap.free()
    }
    let context = Context::new()?;
    let module = load(&context, "heap_test_kernels")?;
    let count = scaled(1_000_000, 10_000);
    let expected: Vec<u8> = (0..count).flat_map(marks).collect();
    through::<Pinned>(&context, &module, count, &expected)?;
    through::<Managed>(&context, &module, count, &expected)?;
    through::<Device>(&context, &module, count, &expected)?;

    let mut small = Heap::new(&context, 16 << 10)?;
    let blocks = allocate::<Device>(&context, &module, &small, 5000)?.to_vec()?;
    let nulls = blocks.iter().filter(|block| block.is_null()).count() as u64;
    assert!(nulls > 0);
    assert_eq!(small.stats()?.failed_requests, nulls);
    small.reset(&context.default_stream()?)?;
    assert_eq!(small.stats()?.live_bytes, 0);
    Ok(())
}

#[test]
fn the_context_can_be_freed_first() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let Rig {
        context,
        module,
        stream,
        ..
    } = Rig::new()?;
    let mut device = DeviceBuffer::from_slice(&context, &[1u32, 2])?;
    let pinned = PinnedBuffer::<u8>::zeroed(&context, 8)?;
    let managed = ManagedBuffer::<u8>::zeroed(&context, 8)?;
    context.free()?;
    unsafe { launch!(module.increment_words<<<1, 2, 0, stream>>>(&mut device, 2u32)) }?;
    assert_eq!(device.to_vec()?, [2, 3]);
    device.free()?;
    pinned.free()?;
    managed.free()?;
    module.free()?;
    Ok(stream.free()?)
}

#[test]
fn launches_take_slices_and_globals_and_refuse_bad_arguments() -> Result<()> {
    let Rig {
        context,
        module,
        stream,
        ..
    } = Rig::new()?;
    let scale = module.kernel("scale")?;
    assert_eq!(scale.parameter_sizes()?, [8, 4, 4]);
    let mut values = DeviceBuffer::from_slice(&context, &[1f32; 4])?;
    unsafe {
        launch!(scale<<<(1, 1), (2, 1, 1), 0, stream>>>(&mut values.slice_mut(1..3)?, 3f32, 2u32))?;
        assert_eq!(
            kind_of(launch!(scale<<<1, 1, 0, stream>>>(&mut values, 3f64, 2u32))),
            ErrorKind::SizeMismatch
        );
        assert_eq!(
            kind_of(launch!(scale<<<0, 1, 0, stream>>>(&mut values, 3f32, 2u32))),
            ErrorKind::InvalidArgument
        );
        assert_eq!(
            kind_of(launch!(module.absent<<<1, 1, 0, stream>>>())),
            ErrorKind::NotFound
        );
    }
    assert_eq!(values.to_vec()?, [1.0, 3.0, 3.0, 1.0]);
    module.global("step", Access::Read)?.fill(5u32)?;
    unsafe { launch!(module.advance_counter<<<1, 1, 0, stream>>>(Argument::indirect(&values))) }?;
    assert_eq!(
        module
            .global::<u32>("counter", Access::ReadWrite)?
            .to_vec()?,
        [5]
    );
    assert_eq!(
        kind_of(module.global::<u64>("counter", Access::ReadWrite)),
        ErrorKind::SizeMismatch
    );
    Ok(())
}

#[test]
fn a_panic_in_a_callback_stops_there() -> Result<()> {
    let Rig {
        context, stream, ..
    } = Rig::new()?;
    let (sender, receiver) = channel();
    stream.add_callback(|_| panic!("meant by the test"))?;
    stream.add_callback(move |result| sender.send(result).unwrap())?;
    stream.wait()?;
    receiver.try_recv().unwrap()?;
    context.set_limit(Some(0))?;
    context.set_pressure_callback(|_, _| panic!("meant by the test"))?;
    assert_eq!(
        kind_of(DeviceBuffer::<u8>::zeroed(&context, 1)),
        ErrorKind::OutOfDeviceMemory
    );
    context.status()
}

#[test]
fn a_pressure_callback_can_make_room() -> Result<()> {
    let context = Context::with_options(&ContextOptions::default().limit_bytes(64 << 20))?;
    let cache = Mutex::new(Some(DeviceBuffer::<u8>::zeroed(&context, 48 << 20)?));
    context.set_pressure_callback(move |_, _| drop(cache.lock().unwrap().take()))?;
    let options = BufferOptions::default().label("weights");
    let _weights = DeviceBuffer::<u8>::zeroed_with(&context, 40 << 20, &options)?;
    let blocks = context.snapshot(MemoryKind::Device)?;
    assert_eq!(
        (blocks.len(), blocks[0].size, &*blocks[0].label),
        (1, 40 << 20, "weights")
    );
    assert_eq!(
        context.stats(MemoryKind::Device)?.limit_bytes,
        Some(64 << 20)
    );
    Ok(())
}

#[test]
fn events_follow_their_stream() -> Result<()> {
    let rig = Rig::new()?;
    let (start, end) = (
        Event::with_timing(&rig.context)?,
        Event::with_timing(&rig.context)?,
    );
    assert_eq!(
        kind_of(end.elapsed_seconds(&start)),
        ErrorKind::InvalidState
    );
    start.record(&rig.stream)?;
    rig.delay()?;
    end.record(&rig.stream)?;
    let other = Stream::new(&rig.context)?;
    other.wait_event(&end)?;
    other.wait_timeout(Duration::from_secs(60))?;
    assert!(end.is_done()? && end.elapsed_seconds(&start)?.is_finite());
    Ok(())
}
