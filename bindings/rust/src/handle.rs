//! Ownership of C handles, and conversions that every module needs.

use crate::error::{check, Error, Result};
use crate::sys;
use std::ffi::{c_char, CStr, CString};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

type Free<T> = unsafe extern "C" fn(*mut T) -> sys::gpumem_status_t;

/// The C object behind a handle.
pub trait Object: Sized {
    const FREE: Free<Self>;
    const FREE_ASYNC: Free<Self>;
}

macro_rules! objects {
    ($($name:ident: $free:ident, $free_async:ident;)*) => {$(
        impl Object for sys::$name {
            const FREE: Free<Self> = sys::$free;
            const FREE_ASYNC: Free<Self> = sys::$free_async;
        }
    )*};
}

objects! {
    gpumem_context: gpumem_context_free, gpumem_context_free_async;
    gpumem_stream: gpumem_stream_free, gpumem_stream_free_async;
    gpumem_event: gpumem_event_free, gpumem_event_free_async;
    gpumem_buffer: gpumem_buffer_free, gpumem_buffer_free_async;
    gpumem_module: gpumem_module_free, gpumem_module_free_async;
    gpumem_kernel: gpumem_kernel_free, gpumem_kernel_free_async;
    gpumem_graph: gpumem_graph_free, gpumem_graph_free_async;
    gpumem_region: gpumem_region_free, gpumem_region_free_async;
    gpumem_heap: gpumem_heap_free, gpumem_heap_free_async;
    gpumem_private_pool: gpumem_private_pool_free, gpumem_private_pool_free_async;
    gpumem_state: gpumem_state_free, gpumem_state_free_async;
}

pub struct Handle<T: Object>(pub(crate) *mut T);

// SAFETY: a handle is a checked number and not an address, and any thread may make any call.
unsafe impl<T: Object> Send for Handle<T> {}
unsafe impl<T: Object> Sync for Handle<T> {}

impl<T: Object> Handle<T> {
    pub(crate) fn create(make: impl FnOnce(&mut *mut T) -> sys::gpumem_status_t) -> Result<Self> {
        let mut raw = std::ptr::null_mut();
        check(make(&mut raw))?;
        Ok(Self(raw))
    }

    pub(crate) fn free(self) -> Result<()> {
        check(unsafe { T::FREE(ManuallyDrop::new(self).0) })
    }
}

impl<T: Object> Drop for Handle<T> {
    fn drop(&mut self) {
        // The library keeps any error, for `fault` or `take_deferred_error`.
        unsafe { T::FREE_ASYNC(self.0) };
    }
}

impl<T: Object> std::fmt::Debug for Handle<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A C struct with its `struct_size`, the given fields, and zeros.
macro_rules! sized {
    ($name:ident $(, $field:ident: $value:expr)* $(,)?) => {{
        let mut value: $crate::sys::$name = $crate::handle::zeros();
        value.struct_size = std::mem::size_of::<$crate::sys::$name>() as u32;
        $(value.$field = $value;)*
        value
    }};
}
pub(crate) use sized;

/// Only for the header's structs, which hold nothing but numbers and raw pointers.
pub(crate) fn zeros<T: Copy>() -> T {
    unsafe { std::mem::zeroed() }
}

pub(crate) fn output<T: Copy>(
    mut value: T,
    get: impl FnOnce(&mut T) -> sys::gpumem_status_t,
) -> Result<T> {
    check(get(&mut value))?;
    Ok(value)
}

pub(crate) fn flag(is_set: bool, bit: u32) -> u32 {
    if is_set {
        bit
    } else {
        0
    }
}

pub(crate) fn nanoseconds(timeout: Duration) -> u64 {
    timeout
        .as_nanos()
        .try_into()
        .unwrap_or(sys::GPUMEM_WAIT_FOREVER)
}

pub(crate) unsafe fn text(string: *const c_char) -> String {
    CStr::from_ptr(string).to_string_lossy().into_owned()
}

pub(crate) fn c_string(string: impl AsRef<std::ffi::OsStr>) -> Result<CString> {
    CString::new(string.as_ref().as_bytes()).map_err(|_| {
        Error::new(
            sys::GPUMEM_ERROR_INVALID_ARGUMENT,
            "a string contains a NUL",
        )
    })
}

/// An optional label, where the empty string leaves the library's default.
pub(crate) fn label_pointer(label: &CStr) -> *const c_char {
    if label.to_bytes().is_empty() {
        std::ptr::null()
    } else {
        label.as_ptr()
    }
}

/// No invariant here spans a panic, so poison means nothing.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
