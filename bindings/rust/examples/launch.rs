//! Launches a kernel. The argument is a module with the `add` of tests/support/test_kernels.cu.

use gpumem::{launch, Context, DeviceBuffer, Module, PinnedBuffer, Result, Stream};
use std::path::Path;

pub fn run(path: &Path) -> Result<()> {
    let context = Context::new()?;
    let x = DeviceBuffer::from_slice(&context, &[1f32, 2.0, 3.0])?;
    let y = DeviceBuffer::from_slice(&context, &[10f32, 20.0, 30.0])?;
    let mut sum = DeviceBuffer::<f32>::zeroed(&context, 3)?;

    let module = Module::load_file(&context, path)?;
    let stream = Stream::new(&context)?;
    unsafe { launch!(module.add<<<1, 256, 0, stream>>>(&x, &y, &mut sum, 3u32)) }?;

    let mut result = PinnedBuffer::zeroed(&context, 3)?;
    sum.copy_to_async(&mut result, &stream)?;
    assert_eq!(*result.host()?, [11.0, 22.0, 33.0]); // waits for the download
    Ok(())
}

fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).expect("usage: launch MODULE");
    run(path.as_ref())
}
