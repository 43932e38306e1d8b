//! `client MODULE`: a Rust program of release 1.0, on the simulator.

use gpumem::pointer::{self, PrivatePool};
use gpumem::sim::{self, Simulator};
use gpumem::{
    launch, plain_struct, sys, Access, AdoptedBuffer, Advice, Argument, BorrowedBuffer,
    BufferOptions, Context, ContextOptions, CopyBatch, DeviceBox, DeviceBuffer, DevicePointer,
    Error, ErrorKind, Event, ForeignOptions, GatherOptions, Gathered, Heap, HeapOptions, Location,
    ManagedBuffer, MemoryKind, Module, Pinned, PinnedBuffer, PitchedCopy, RescueBatch, RescueState,
    Result, Stream, StreamOptions,
};
use std::sync::{mpsc, Mutex};
use std::time::Duration;
use std::{env, fs, process, ptr};

const MIB: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

plain_struct! {
    #[derive(Debug, PartialEq)]
    struct Point {
        x: f32,
        y: f32,
    }
}

fn kind_of<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

fn use_devices(context: &Context) -> Result<()> {
    fn can_be_shared<T: Send + Sync + 'static>() {}
    can_be_shared::<(Context, Stream, Event, Module, Heap, Error)>();
    can_be_shared::<(DeviceBuffer<u8>, gpumem::Kernel, gpumem::Graph)>();

    assert!(gpumem::version().starts_with("1."));
    assert!(gpumem::driver_info()?.version >= 12000);
    assert_eq!(gpumem::device_count()?, 2);
    assert_eq!(gpumem::device_info(1)?.total_bytes, 1 << 30);
    assert_eq!(gpumem::device_attribute(0, 10)?, 32);
    assert_eq!(gpumem::parse_size("80%", 1000)?, 800);
    assert_eq!(
        (context.device()?, context.device_memory()?.1),
        (0, 1 << 30)
    );
    gpumem::set_copy_threads(2)?;
    context.make_current()?;
    let status = unsafe { sys::gpumem_context_status(context.handle()) };
    assert_eq!(status, sys::GPUMEM_SUCCESS);

    let error = gpumem::device_info(2).err().unwrap();
    assert!(error.kind() == ErrorKind::NoDevice && !error.is_fatal());
    let boxed: Box<dyn std::error::Error> = error.clone().into();
    assert!(boxed.to_string().contains(error.message()));
    Ok(())
}

fn use_limits() -> Result<()> {
    let options = ContextOptions::default().device(1).shared(false);
    let small = Context::with_options(&options.slabs(false).limit_bytes(64 << 20))?;
    let labelled = BufferOptions::default().label("cache");
    let cache = DeviceBuffer::<u8>::zeroed_with(&small, 40 * MIB, &labelled)?;
    let blocks = small.snapshot(MemoryKind::Device)?;
    assert!(blocks.len() == 1 && blocks[0].size == 40 * MIB && blocks[0].label == "cache");
    let refused = DeviceBuffer::<u8>::zeroed(&small, 40 * MIB);
    assert_eq!(kind_of(refused), Some(ErrorKind::OutOfDeviceMemory));
    let stats = small.stats(MemoryKind::Device)?;
    assert_eq!(
        (stats.live_bytes, stats.limit_bytes),
        (40 << 20, Some(64 << 20))
    );

    let cache = Mutex::new(Some(cache));
    small.set_pressure_callback(move |_kind, _size| drop(cache.lock().unwrap().take()))?;
    DeviceBuffer::<u8>::zeroed(&small, 40 * MIB)?.free()?;
    small.clear_pressure_callback();
    small.wait_timeout(PATIENCE)?;
    small.trim(0)?;
    small.reset_peaks()?;
    small.set_limit(None)?;
    let stats = small.stats(MemoryKind::Device)?;
    assert_eq!((stats.peak_reserved_bytes, stats.limit_bytes), (0, None));
    small.free()
}

fn use_buffers(context: &Context, stream: &Stream) -> Result<()> {
    let options = BufferOptions::default().stream(stream).alignment(4096);
    let mut values = DeviceBuffer::from_slice_with(context, &[1u32, 2, 3], &options.max_len(99))?;
    values.resize(6, 9, stream)?;
    let (mut front, mut back) = values.split_at_mut(2)?;
    front.copy_from_async(&[5, 6], stream)?;
    back.slice_mut(2..)?.fill(7)?;
    drop((front, back));
    assert_eq!(values.to_vec()?, [5, 6, 3, 9, 7, 7]);
    assert_eq!((values.len(), values.size_in_bytes()), (6, 24));
    assert_eq!(values.chunks(4)?.last().unwrap().to_vec()?, [7, 7]);
    assert_eq!(kind_of(values.slice(..7)), Some(ErrorKind::OutOfRange));
    assert_eq!(
        kind_of(values.copy_from(&[1])),
        Some(ErrorKind::SizeMismatch)
    );

    let mut managed = ManagedBuffer::zeroed(context, 6)?;
    let mut pinned = PinnedBuffer::register(context, vec![0; 6])?;
    managed.advise(Advice::PreferredLocation(Location::Device(0)))?;
    managed.copy_from_device_async(&values, stream)?;
    managed.prefetch(Location::Host, stream)?;
    managed.copy_to_async(&mut pinned, stream)?;
    assert_eq!(*pinned.host()?, [5, 6, 3, 9, 7, 7]);
    assert_eq!(pinned.info()?.kind, MemoryKind::Pinned);

    let mut column = [0; 2];
    let copy = PitchedCopy::new(1, 2).source_row_pitch(3);
    copy.run(&mut column[..], &values)?;
    assert_eq!(column, [5, 9]);
    let mut batch = CopyBatch::new();
    batch.push(&mut values, &[0, 1, 2, 3, 4, 5][..])?;
    batch.run_async(stream)?;
    let (address, len) = values.into_raw_parts()?;
    let values = unsafe { DeviceBuffer::from_raw_parts(address, len) }?;
    assert_eq!(values.to_vec()?, [0, 1, 2, 3, 4, 5]);

    let mut point = DeviceBox::new(context, &Point { x: 1.0, y: 2.0 })?;
    point.set(&Point {
        x: 3.0,
        ..point.get()?
    })?;
    assert_eq!(point.get()?, Point { x: 3.0, y: 2.0 });
    point.free()
}

fn use_foreign_memory(context: &Context, stream: &Stream) -> Result<()> {
    let mut owner = DeviceBuffer::from_slice(context, &[1u32, 2, 3])?;
    let address = owner.use_mut_on(stream, |address| address)?;
    let options = ForeignOptions::default()
        .read_only(true)
        .producer_stream(stream);
    let mut borrowed = unsafe { BorrowedBuffer::new(context, &owner, address, 2, &options) }?;
    assert_eq!(borrowed.to_vec()?, [1, 2]);
    assert_eq!(kind_of(borrowed.fill(0)), Some(ErrorKind::ReadOnly));
    borrowed.free()?;
    let (sender, released) = mpsc::channel();
    let release = move |result| sender.send(result).unwrap();
    unsafe { AdoptedBuffer::adopt(context, address, 3, &options, release) }?.free()?;
    assert_eq!(released.try_recv(), Ok(Ok(())));

    let pool = PrivatePool::new(context)?;
    unsafe {
        let address = pointer::allocate(context, 1000, stream.raw()?)?;
        pointer::note_use(address, ptr::null_mut())?;
        pointer::begin_foreign_capture(context)?;
        let private = pool.allocate(1000, stream.raw()?)?;
        pointer::end_foreign_capture(context)?;
        assert!(!private.is_null() && private != address);
        pointer::free_async(private)?;
        pointer::free_async(address)?;
        pointer::forget_stream(context, ptr::null_mut())?;
    }
    pool.free()
}

fn use_kernels(context: &Context, stream: &Stream, module: &Module) -> Result<()> {
    let input = DeviceBuffer::from_slice_async(context, &[1u32, 2, 3], stream)?;
    let mut out = unsafe { DeviceBuffer::<u32>::uninitialized(context, 3) }?;
    let mut bias = module.global::<u32>("bias", Access::Read)?;
    let (start, end) = (Event::with_timing(context)?, Event::with_timing(context)?);
    start.record(stream)?;
    unsafe { launch!(module.scale<<<1, (4, 1), 0, stream>>>(&mut out, &input, 3u32, 3u32)) }?;
    assert_eq!(out.to_vec()?, [3, 6, 9]);

    let scale = module.kernel("scale")?;
    assert_eq!(scale.parameter_sizes()?, [8, 8, 4, 4]);
    stream.begin_capture()?;
    let arguments = [
        Argument::from(&mut out),
        Argument::from(&input),
        Argument::from(2u32),
        Argument::from(3u32),
        Argument::indirect(&bias),
    ];
    unsafe { scale.launch(1, 4, 0, stream, &arguments) }?;
    let graph = stream.end_capture()?;
    bias.fill(100)?;
    graph.launch(stream)?;
    end.record(stream)?;

    let (sender, called) = mpsc::channel();
    let default = context.default_stream()?;
    default.wait_event(&end)?;
    default.add_callback(move |result| sender.send(result).unwrap())?;
    default.wait()?;
    assert_eq!(called.try_recv(), Ok(Ok(())));
    assert!(end.is_done()? && end.elapsed_seconds(&start)? >= 0.0);
    assert_eq!(out.to_vec()?, [102, 104, 106]);
    graph.free()
}

fn use_heap(context: &Context, stream: &Stream, module: &Module) -> Result<()> {
    let options = HeapOptions::default().stream(stream).label("heap");
    let mut heap = Heap::with_options(context, MIB, &options)?;
    let mut blocks = DeviceBuffer::<DevicePointer>::zeroed(context, 4)?;
    unsafe { launch!(module.make_blocks<<<1, 32, 0, stream>>>(&heap, &mut blocks, 3u32)) }?;
    let with_null = GatherOptions::default().allow_null(true);
    let gathered: Gathered<Pinned> = heap.gather_with(&blocks, &with_null)?;
    assert_eq!(gathered.offsets.to_vec()?, [0, 1, 39, 114, 114]);
    assert_eq!(gathered.bytes.slice(38..40)?.to_vec()?, [1, 2]);

    let pointers = blocks.to_vec()?;
    assert!(pointers[3].is_null());
    assert_eq!(heap.view_block(pointers[1])?.to_vec()?, [1; 38]);
    assert_eq!(heap.read_block::<u16>(pointers[2], 1)?, [0x0202]);
    heap.release_block(pointers[1])?;
    assert_eq!(heap.stats()?.live_bytes, 76);
    heap.reset(stream)?;
    assert_eq!(heap.stats()?.live_bytes, 0);
    heap.free()
}

fn run_into_a_fault(context: Context, stream: &Stream, module: &Module) -> Result<()> {
    let saved = DeviceBuffer::from_slice(&context, b"work")?;
    let mut victim = DeviceBuffer::<u32>::zeroed(&context, 1)?;
    let (sender, heard) = mpsc::sync_channel(1);
    gpumem::set_fault_callback(move |device, error| sender.send((device, error.kind())).unwrap())?;
    let arguments = [DevicePointer(16).into(), Argument::indirect(&mut victim)];
    unsafe {
        module
            .kernel("write_to")?
            .launch(1, 1, 0, stream, &arguments)
    }?;
    let error = victim.free().unwrap_err();
    assert!(error.is_fatal() && error.is_asynchronous() && error.driver_code() == Some(700));
    assert_eq!(
        heard.recv_timeout(PATIENCE),
        Ok((0, ErrorKind::DeviceFault))
    );
    gpumem::clear_fault_callback();
    assert_eq!(gpumem::fault(0)?.unwrap().kind(), ErrorKind::DeviceFault);
    assert_eq!(kind_of(context.status()), Some(ErrorKind::DeviceFault));

    assert_eq!(saved.rescue()?, (b"work".to_vec(), RescueState::Clean));
    let path = env::temp_dir().join(format!("gpumem-rescued-{}", process::id()));
    let mut bytes = [0; 4];
    let mut batch = RescueBatch::new();
    batch.push(&mut bytes, &saved)?;
    batch.push_file(&path, &saved)?;
    assert_eq!(
        batch.run(),
        [Ok(RescueState::Clean), Ok(RescueState::Clean)]
    );
    assert!(bytes == *b"work" && fs::read(&path).unwrap() == bytes);
    fs::remove_file(path).unwrap();
    assert_eq!(kind_of(context.free()), Some(ErrorKind::DeviceFault));
    Ok(())
}

fn main() -> Result<()> {
    let simulator = Simulator::find()?.expect("GPUMEM_DRIVER must be sim");
    let options = sim::Options::default().device_count(2);
    unsafe { simulator.reset(&options.device_bytes(1 << 30).seed(0)) }?;
    let context = Context::new()?;
    let stream = Stream::with_options(&context, &StreamOptions::default().label("compute"))?;
    let module = Module::load_file(&context, env::args().nth(1).unwrap())?;
    assert!(simulator.counts(Some(0))?.modules == 1 && simulator.call_count(None)? > 0);

    use_devices(&context)?;
    use_limits()?;
    use_buffers(&context, &stream)?;
    use_foreign_memory(&context, &stream)?;
    use_kernels(&context, &stream, &module)?;
    use_heap(&context, &stream, &module)?;
    assert_eq!(gpumem::take_deferred_error()?, None);
    run_into_a_fault(context, &stream, &module)
}
