//! The syntax of a launch, and its sizes.

use crate::memory::sealed::Sealed;

/// The size of a grid or a block: from an integer, a pair or a triple. An integer that is negative
/// or too large for a `u32` becomes 0, which a launch refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimensions(pub [u32; 3]);

/// An integer type that can give one of the [`Dimensions`].
pub trait Extent: TryInto<u32> + Sealed {}

macro_rules! extents {
    ($($name:ty),*) => {$(
        impl Sealed for $name {}
        impl Extent for $name {}
    )*};
}
// A literal with no suffix is an i32 here.
extents!(u8, u16, u32, u64, usize, i32, i64, isize);

fn narrow(extent: impl Extent) -> u32 {
    extent.try_into().unwrap_or(0)
}

impl<X: Extent> From<X> for Dimensions {
    fn from(x: X) -> Self {
        Self([narrow(x), 1, 1])
    }
}

impl<X: Extent, Y: Extent> From<(X, Y)> for Dimensions {
    fn from((x, y): (X, Y)) -> Self {
        Self([narrow(x), narrow(y), 1])
    }
}

impl<X: Extent, Y: Extent, Z: Extent> From<(X, Y, Z)> for Dimensions {
    fn from((x, y, z): (X, Y, Z)) -> Self {
        Self([narrow(x), narrow(y), narrow(z)])
    }
}

/// Calls [`Kernel::launch`](crate::Kernel::launch) as
/// `kernel<<<grid, block, shared_bytes, stream>>>(arguments)`. Each part is an expression.
///
/// Two forms look the kernel up by its name first: `module.name`, where `module` is a variable
/// other than `self`, and `(expression).name`. So a kernel in the field of such a variable needs
/// parentheses, as in `(pipeline.kernel)`.
///
/// ```
/// use gpumem::{launch, DeviceBuffer, Kernel, Module, Result, Stream};
/// fn double(module: &Module, stream: &Stream, values: &mut DeviceBuffer<f32>) -> Result<()> {
///     let count = values.len() as u32;
///     unsafe { launch!(module.scale<<<64, 256, 0, stream>>>(values, 2.0f32, count)) }
/// }
///
/// struct Step { kernel: Kernel, stream: Stream, state: DeviceBuffer<f32> }
/// impl Step {
///     fn run(&mut self) -> Result<()> {
///         let blocks = self.state.len() / 256;
///         unsafe { launch!(self.kernel<<<blocks, 256, 0, self.stream>>>(&mut self.state)) }
///     }
/// }
/// ```
/// ```compile_fail,E0133
/// fn run(kernel: &gpumem::Kernel, stream: &gpumem::Stream) -> gpumem::Result<()> {
///     gpumem::launch!(kernel<<<1, 1, 0, stream>>>())
/// }
/// ```
#[macro_export]
macro_rules! launch {
    ($($tokens:tt)*) => { $crate::__launch!(@kernel [] $($tokens)*) };
}

// An expression cannot be followed by `<<<` or `>>>` in a pattern, so the kernel and the stream are
// gathered one token at a time.
#[doc(hidden)]
#[macro_export]
macro_rules! __launch {
    (@kernel [$first:tt $($kernel:tt)*] <<<$grid:expr, $block:expr, $shared:expr, $($rest:tt)*) => {
        // The first token goes twice: one copy to compare with `self`, and one to use.
        $crate::__launch!(@stream [$first $first $($kernel)*] [$grid, $block, $shared] [] $($rest)*)
    };
    (@kernel [$($kernel:tt)*] $next:tt $($rest:tt)*) => {
        $crate::__launch!(@kernel [$($kernel)* $next] $($rest)*)
    };
    (@stream $kernel:tt [$($shape:tt)*] [$($stream:tt)+] >>> ($($argument:expr),* $(,)?)) => {
        $crate::__launch!(@call $kernel
            ($($shape)*, &($($stream)+), &[$($crate::Argument::from($argument)),*]))
    };
    (@stream $kernel:tt $shape:tt [$($stream:tt)*] $next:tt $($rest:tt)*) => {
        $crate::__launch!(@stream $kernel $shape [$($stream)* $next] $($rest)*)
    };
    (@call [self $($kernel:tt)+] ($($arguments:tt)*)) => { ($($kernel)+).launch($($arguments)*) };
    (@call [$_first:tt $module:tt . $name:ident] ($($arguments:tt)*)) => {
        match $module.kernel(::core::stringify!($name)) {
            ::core::result::Result::Ok(kernel) => kernel.launch($($arguments)*),
            ::core::result::Result::Err(error) => ::core::result::Result::Err(error),
        }
    };
    (@call [$_first:tt $($kernel:tt)+] ($($arguments:tt)*)) => {
        ($($kernel)+).launch($($arguments)*)
    };
    ($($_other:tt)*) => {
        ::core::compile_error!("expected `kernel<<<grid, block, shared_bytes, stream>>>(arguments)`")
    };
}
