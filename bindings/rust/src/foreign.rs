//! Memory that other code allocated.

use crate::error::Result;
use crate::handle::{c_string, flag, label_pointer, sized, Handle};
use crate::memory::{sealed::Sealed, Allocation, View};
use crate::options::options;
use crate::plain::size_in_bytes;
use crate::{callback, sys, Context, Event, Memory, Plain, Storage, StorageMut, Stream};
use std::marker::PhantomData;

options! {
    /// The settings of borrowed or adopted memory.
    ForeignOptions<'a> {
        /// Writes then give `ReadOnly`.
        read_only(bool): bool,
        /// The work on it so far writes the memory.
        producer_stream(&'a Stream): Option<&'a Stream>,
        /// The memory is ready at its latest record.
        producer_event(&'a Event): Option<&'a Event>,
        /// A name for messages.
        label(&'a str): &'a str,
    }
}

/// The storage of a [`BorrowedBuffer`].
#[derive(Debug)]
pub struct Foreign<'a>(Allocation, PhantomData<&'a ()>);

impl Sealed for Foreign<'_> {}
impl StorageMut for Foreign<'_> {}
impl Storage for Foreign<'_> {
    fn view(&self) -> View<'_> {
        View::whole(&self.0)
    }
}

/// Another library's device, pinned or managed memory. It cannot free it, or outlive its owner.
///
/// ```compile_fail,E0505
/// fn outlive(context: &gpumem::Context, frame: Box<*mut u8>) -> gpumem::Result<()> {
///     let options = Default::default();
///     let pixels = unsafe { gpumem::BorrowedBuffer::new(context, &frame, *frame, 9, &options)? };
///     drop(frame);
///     pixels.free()
/// }
/// ```
pub type BorrowedBuffer<'a, T> = Memory<T, Foreign<'a>>;

/// Another library's memory, with a closure that releases it.
pub type AdoptedBuffer<T> = BorrowedBuffer<'static, T>;

impl<'a, T: Plain> BorrowedBuffer<'a, T> {
    fn wrap(
        len: usize,
        options: &ForeignOptions<'_>,
        make: impl FnOnce(usize, &sys::gpumem_foreign_options_t, &mut sys::gpumem_buffer_t) -> i32,
    ) -> Result<Self> {
        let size = size_in_bytes::<T>(len)?;
        let label = c_string(options.label)?;
        let options = sized!(gpumem_foreign_options_t,
            flags: flag(options.read_only, sys::GPUMEM_BUFFER_READ_ONLY),
            producer_stream: Stream::handle_or_default(options.producer_stream),
            producer_event: options.producer_event.map_or(std::ptr::null_mut(), Event::handle),
            label: label_pointer(&label),
        );
        let handle = Handle::create(|out| make(size, &options, out))?;
        Ok(Self::assemble(
            Foreign(
                Allocation {
                    handle,
                    gate: Some(Default::default()),
                },
                PhantomData,
            ),
            len,
        ))
    }

    /// Wraps `len` elements at `address`, for as long as `_owner` is borrowed.
    ///
    /// # Safety
    /// The memory must stay, and other code must leave it alone, until the work queued through the
    /// result has ended, graph replays included. `free` and `wait` wait for that; a drop does not.
    pub unsafe fn new<Owner: ?Sized>(
        context: &Context,
        _owner: &'a Owner,
        address: *mut T,
        len: usize,
        options: &ForeignOptions<'_>,
    ) -> Result<Self> {
        Self::wrap(len, options, |size, options, out| {
            sys::gpumem_buffer_borrow(context.handle(), address.cast(), size, options, out)
        })
    }

    /// As [`Buffer::handle`](crate::Buffer::handle).
    pub fn handle(&self) -> sys::gpumem_buffer_t {
        self.storage.view().handle()
    }

    /// Waits for the work on the memory, hands it back, and reports any fault.
    pub fn free(self) -> Result<()> {
        self.storage.0.handle.free()
    }
}

impl<T: Plain> AdoptedBuffer<T> {
    /// Wraps `len` elements at `address`. `release` runs once the result is gone and its work has
    /// ended. If this call fails, `release` is dropped without a run.
    ///
    /// # Safety
    /// The memory must stay, and other code must leave it alone, until then.
    pub unsafe fn adopt(
        context: &Context,
        address: *mut T,
        len: usize,
        options: &ForeignOptions<'_>,
        release: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<Self> {
        callback::once(release, |release, data| {
            Self::wrap(len, options, |size, options, out| {
                sys::gpumem_buffer_adopt(
                    context.handle(),
                    address.cast(),
                    size,
                    options,
                    release,
                    data,
                    out,
                )
            })
        })
    }
}
