//! Device memory without handles, under the rules of `cudaMallocAsync`. Streams are `CUstream`s.

use crate::error::{check, check_bare, Result};
use crate::handle::{flag, output, sized, Handle};
use crate::options::options;
use crate::{sys, Context};
use std::ffi::c_void;
use std::ptr::null_mut;

options! {
    /// The settings of a new pointer.
    PointerOptions<'a> {
        /// The rules of PyTorch's allocator. Freed memory is reused at once on the same stream. It
        /// passes to another stream, or is unmapped, only after all the work that was queued on the
        /// whole device at its free.
        device_ordered(bool): bool,
    }
}

/// Memory that is ready for work queued on `stream` from now on. A size of 0 gives NULL.
///
/// # Safety
/// `stream` must stay valid until [`forget_stream`].
pub unsafe fn allocate(context: &Context, size: usize, stream: *mut c_void) -> Result<*mut c_void> {
    output(null_mut(), |out| {
        sys::gpumem_pointer_alloc(context.handle(), size, stream, out)
    })
}

/// As [`allocate`], with other settings.
///
/// # Safety
/// `stream` must stay valid until [`forget_stream`]. For device-ordered memory it need only be
/// valid during this call, but every graph capture that other code makes on the device must be
/// announced with [`begin_foreign_capture`].
pub unsafe fn allocate_with(
    context: &Context,
    size: usize,
    stream: *mut c_void,
    options: &PointerOptions<'_>,
) -> Result<*mut c_void> {
    let options = sized!(gpumem_pointer_options_t,
        flags: flag(options.device_ordered, sys::GPUMEM_POINTER_DEVICE_ORDERED),
    );
    output(null_mut(), |out| {
        sys::gpumem_pointer_alloc_with_options(context.handle(), size, stream, &options, out)
    })
}

/// Says that the memory is also used on another stream.
///
/// # Safety
/// `stream` must stay valid until [`forget_stream`].
pub unsafe fn note_use(address: *mut c_void, stream: *mut c_void) -> Result<()> {
    check(sys::gpumem_pointer_note_use(address, stream))
}

/// The memory is reused after the work now on its streams. Never waits.
///
/// # Safety
/// The pointer must be the caller's, and no more work may be queued on it.
pub unsafe fn free_async(address: *mut c_void) -> Result<()> {
    check_bare(sys::gpumem_pointer_free_async(address), "freeing a pointer")
}

/// Call before destroying a stream that was given to this module.
///
/// # Safety
/// `stream` must still be valid.
pub unsafe fn forget_stream(context: &Context, stream: *mut c_void) -> Result<()> {
    check(sys::gpumem_context_forget_stream(context.handle(), stream))
}

/// Announces a graph capture that other code makes on those streams. Calls nest.
pub fn begin_foreign_capture(context: &Context) -> Result<()> {
    check(unsafe { sys::gpumem_context_begin_foreign_capture(context.handle()) })
}

/// Announces its end.
pub fn end_foreign_capture(context: &Context) -> Result<()> {
    check(unsafe { sys::gpumem_context_end_foreign_capture(context.handle()) })
}

/// Pointers for work whose end gpumem cannot see, such as the replays of another library's graph.
#[derive(Debug)]
pub struct PrivatePool(Handle<sys::gpumem_private_pool>);

impl PrivatePool {
    /// An empty pool, which takes from the context's device pool.
    pub fn new(context: &Context) -> Result<Self> {
        Handle::create(|out| unsafe { sys::gpumem_private_pool_create(context.handle(), out) })
            .map(Self)
    }

    /// As [`allocate`]. Once freed, the memory serves only this pool and stream.
    ///
    /// # Safety
    /// No work on the pool's freed memory may be queued after the pool is gone.
    pub unsafe fn allocate(&self, size: usize, stream: *mut c_void) -> Result<*mut c_void> {
        output(null_mut(), |out| {
            sys::gpumem_private_pool_alloc(self.0 .0, size, stream, out)
        })
    }

    /// Waits for the whole device, and gives the memory back. Live pointers stay.
    pub fn free(self) -> Result<()> {
        self.0.free()
    }
}
