//! The types that can cross to the GPU and back as bytes.

use crate::error::{overflow, Error, Result};
use crate::sys;

/// An element type. [`plain_struct!`](crate::plain_struct) defines one with no `unsafe`.
///
/// ```compile_fail,E0277
/// fn flags(_: &impl gpumem::Plain) {}
/// flags(&true); // the byte 2 is not a bool
/// ```
///
/// # Safety
/// Every bit pattern must be a valid value, and the type must have no padding.
pub unsafe trait Plain: Copy + Send + Sync + 'static {
    /// A generic struct can be checked for padding only once its parameters are known. So the
    /// crate evaluates this wherever a type's values become bytes.
    #[doc(hidden)]
    const __HAS_NO_PADDING: () = ();
}

macro_rules! plain {
    ($($name:ty),*) => { $(unsafe impl Plain for $name {})* };
}
plain!(
    (),
    u8,
    u16,
    u32,
    u64,
    u128,
    usize,
    i8,
    i16,
    i32,
    i64,
    i128,
    isize,
    f32,
    f64,
    DevicePointer
);
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {
    const __HAS_NO_PADDING: () = T::__HAS_NO_PADDING;
}
unsafe impl<T: Plain> Plain for std::num::Wrapping<T> {
    const __HAS_NO_PADDING: () = T::__HAS_NO_PADDING;
}

/// An address on the device, as a kernel stores it. The host cannot follow it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct DevicePointer(pub usize);

impl DevicePointer {
    /// Whether this is NULL, as from a full heap.
    pub fn is_null(self) -> bool {
        self.0 == 0
    }
}

pub(crate) fn size_in_bytes<T>(count: usize) -> Result<usize> {
    count
        .checked_mul(std::mem::size_of::<T>())
        .ok_or_else(overflow)
}

pub(crate) fn bytes_of<T: Plain>(value: &T) -> &[u8] {
    let () = T::__HAS_NO_PADDING;
    // SAFETY: a plain value has no padding.
    unsafe { std::slice::from_raw_parts((value as *const T).cast(), std::mem::size_of::<T>()) }
}

/// # Safety
/// `write` must write all `count` elements, or fail.
pub(crate) unsafe fn written_vec<T: Plain>(
    count: usize,
    write: impl FnOnce(*mut std::ffi::c_void) -> Result<()>,
) -> Result<Vec<T>> {
    let mut values = Vec::<T>::new();
    values
        .try_reserve_exact(count)
        .map_err(|error| Error::new(sys::GPUMEM_ERROR_OUT_OF_HOST_MEMORY, error.to_string()))?;
    write(values.as_mut_ptr().cast())?;
    values.set_len(count);
    Ok(values)
}
