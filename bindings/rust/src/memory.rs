//! The one type behind buffers and slices, and how it is cut up.

use crate::error::{check, Error, Result};
use crate::gate::Gate;
use crate::handle::{nanoseconds, output, sized, text, Handle};
use crate::{sys, Context, MemoryKind, Plain, Stream};
use std::marker::PhantomData;
use std::mem::size_of;
use std::ops::{Bound, RangeBounds};
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

/// A C buffer, and its gate if the CPU may be able to reach it.
#[derive(Debug)]
pub struct Allocation {
    pub(crate) handle: Handle<sys::gpumem_buffer>,
    pub(crate) gate: Option<Arc<Gate>>,
}

/// The storage of a [`Slice`].
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    pub(crate) allocation: &'a Allocation,
    pub(crate) offset: usize,
    pub(crate) is_whole: bool,
}

/// The storage of a [`SliceMut`].
#[derive(Debug)]
pub struct ViewMut<'a>(View<'a>);

impl<'a> View<'a> {
    pub(crate) fn whole(allocation: &'a Allocation) -> Self {
        Self {
            allocation,
            offset: 0,
            is_whole: true,
        }
    }

    pub(crate) fn handle(self) -> sys::gpumem_buffer_t {
        self.allocation.handle.0
    }

    pub(crate) fn gate(self) -> Option<&'a Arc<Gate>> {
        self.allocation.gate.as_ref()
    }

    /// A handle to just these bytes, for calls that take no range, and its owner if it is new.
    pub(crate) fn exact(
        self,
        size: usize,
    ) -> Result<(sys::gpumem_buffer_t, Option<Handle<sys::gpumem_buffer>>)> {
        if self.is_whole {
            return Ok((self.handle(), None));
        }
        let slice = Handle::create(|out| unsafe {
            sys::gpumem_buffer_slice(self.handle(), self.offset, size, out)
        })?;
        Ok((slice.0, Some(slice)))
    }
}

pub(crate) mod sealed {
    pub trait Sealed {}
}

/// How a [`Memory`] holds its bytes.
pub trait Storage: sealed::Sealed {
    #[doc(hidden)]
    fn view(&self) -> View<'_>;
}

/// Storage that can be written.
pub trait StorageMut: Storage {}

impl sealed::Sealed for View<'_> {}
impl Storage for View<'_> {
    fn view(&self) -> View<'_> {
        *self
    }
}

impl sealed::Sealed for ViewMut<'_> {}
impl StorageMut for ViewMut<'_> {}
impl Storage for ViewMut<'_> {
    fn view(&self) -> View<'_> {
        self.0
    }
}

/// Elements that the GPU can reach. Use it by its aliases, such as
/// [`DeviceBuffer`](crate::DeviceBuffer) and [`Slice`]. Lengths and ranges count elements.
#[derive(Clone, Copy, Debug)]
pub struct Memory<T, S> {
    pub(crate) storage: S,
    /// Its size in bytes is known not to overflow.
    pub(crate) len: usize,
    element: PhantomData<T>,
}

/// A part of a buffer, to read. Making one costs no call.
///
/// ```compile_fail,E0505
/// fn outlive(buffer: gpumem::DeviceBuffer<u8>) -> gpumem::Result<Vec<u8>> {
///     let slice = buffer.slice(1..)?;
///     buffer.free()?;
///     slice.to_vec()
/// }
/// ```
/// ```compile_fail,E0599
/// fn write(mut slice: gpumem::Slice<'_, u8>) { let _ = slice.fill(0); }
/// ```
pub type Slice<'a, T> = Memory<T, View<'a>>;

/// A part of a buffer, to read and write. Work on disjoint parts can overlap.
///
/// ```compile_fail,E0499
/// fn alias(buffer: &mut gpumem::DeviceBuffer<u8>) -> gpumem::Result<()> {
///     let mut first = buffer.slice_mut(..2)?;
///     let second = buffer.slice_mut(1..3)?;
///     first.copy_from_device(&second)
/// }
/// ```
pub type SliceMut<'a, T> = Memory<T, ViewMut<'a>>;

/// What the library knows of a buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferInfo {
    pub kind: MemoryKind,
    pub device: i32,
    pub is_read_only: bool,
    pub is_from_pool: bool,
    pub label: String,
}

pub(crate) fn describe(buffer: sys::gpumem_buffer_t) -> Result<sys::gpumem_buffer_info_t> {
    output(sized!(gpumem_buffer_info_t), |out| unsafe {
        sys::gpumem_buffer_get_info(buffer, out)
    })
}

pub(crate) fn size_of_buffer(handle: &Handle<sys::gpumem_buffer>) -> Result<usize> {
    Ok(describe(handle.0)?.size)
}

impl<T, S> Memory<T, S> {
    pub(crate) fn assemble(storage: S, len: usize) -> Self
    where
        T: Plain,
    {
        let () = T::__HAS_NO_PADDING;
        Self {
            storage,
            len,
            element: PhantomData,
        }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size in bytes.
    pub fn size_in_bytes(&self) -> usize {
        self.len * size_of::<T>()
    }
}

impl<'a, T: Plain> Slice<'a, T> {
    /// The range must be inside.
    fn part(&self, start: usize, len: usize) -> Self {
        let offset = self.storage.offset + start * size_of::<T>();
        let is_whole = self.storage.is_whole && len == self.len;
        Self::assemble(
            View {
                offset,
                is_whole,
                ..self.storage
            },
            len,
        )
    }

    /// Only for disjoint parts of memory that is borrowed exclusively.
    pub(crate) fn writable(self) -> SliceMut<'a, T> {
        Memory::assemble(ViewMut(self.storage), self.len)
    }
}

impl<T: Plain, S: Storage> Memory<T, S> {
    /// All of it.
    pub fn as_slice(&self) -> Slice<'_, T> {
        Memory::assemble(self.storage.view(), self.len)
    }

    /// A range of it, or `OutOfRange`.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => Some(start),
            Bound::Excluded(&before) => before.checked_add(1),
            Bound::Unbounded => Some(0),
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.checked_add(1),
            Bound::Excluded(&end) => Some(end),
            Bound::Unbounded => Some(self.len),
        };
        match start.zip(end) {
            Some((start, end)) if start <= end && end <= self.len => {
                Ok(self.as_slice().part(start, end - start))
            }
            _ => {
                let message = format!("the range is not within {} elements", self.len);
                Err(Error::new(sys::GPUMEM_ERROR_OUT_OF_RANGE, message))
            }
        }
    }

    /// The elements before `middle`, and the rest.
    pub fn split_at(&self, middle: usize) -> Result<(Slice<'_, T>, Slice<'_, T>)> {
        Ok((self.slice(..middle)?, self.slice(middle..)?))
    }

    /// Parts of `len` elements, which must not be 0. The last may be shorter.
    pub fn chunks(
        &self,
        len: usize,
    ) -> Result<impl DoubleEndedIterator<Item = Slice<'_, T>> + ExactSizeIterator> {
        if len == 0 {
            return Err(Error::new(
                sys::GPUMEM_ERROR_INVALID_ARGUMENT,
                "a chunk cannot be empty",
            ));
        }
        let whole = self.as_slice();
        Ok((0..self.len)
            .step_by(len)
            .map(move |start| whole.part(start, len.min(whole.len - start))))
    }

    pub(crate) fn with_handle(
        &self,
        call: impl FnOnce(sys::gpumem_buffer_t) -> Result<()>,
    ) -> Result<()> {
        let (handle, _owner) = self.storage.view().exact(self.size_in_bytes())?;
        call(handle)
    }

    /// Waits for the work on these bytes.
    pub fn wait(&self) -> Result<()> {
        self.wait_timeout(Duration::MAX)
    }

    /// The same, or gives `Timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.with_handle(|handle| {
            check(unsafe { sys::gpumem_buffer_wait(handle, nanoseconds(timeout)) })
        })
    }

    /// The context that it came from, even if that has been dropped.
    pub fn context(&self) -> Result<Context> {
        let buffer = self.storage.view().handle();
        Handle::create(|out| unsafe { sys::gpumem_buffer_get_context(buffer, out) })
            .map(Context::own)
    }

    /// Describes the buffer. Works after a fault.
    pub fn info(&self) -> Result<BufferInfo> {
        let info = describe(self.storage.view().handle())?;
        Ok(BufferInfo {
            kind: MemoryKind::from_raw(info.kind),
            device: info.device,
            is_read_only: info.flags & sys::GPUMEM_BUFFER_READ_ONLY != 0,
            is_from_pool: info.ownership == sys::GPUMEM_OWNERSHIP_POOL,
            label: unsafe { text(info.label) },
        })
    }

    /// Waits, then gives the address, or NULL for no bytes. Work through it is not tracked.
    pub fn address(&self) -> Result<*mut T> {
        let mut address = null_mut();
        self.with_handle(|handle| {
            check(unsafe { sys::gpumem_buffer_get_address(handle, &mut address) })
        })?;
        Ok(address.cast())
    }

    fn declare<R>(
        &self,
        stream: &Stream,
        access: u32,
        work: impl FnOnce(*mut T) -> R,
    ) -> Result<R> {
        let view = self.storage.view();
        let (handle, _owner) = view.exact(self.size_in_bytes())?;
        let mut address = null_mut();
        stream.queue([view.gate()], |stream| unsafe {
            sys::gpumem_buffer_begin_use(handle, access, stream, &mut address)
        })?;
        // Work that was queued before a panic is declared too.
        let result =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(address.cast())));
        let declared = stream.queue([view.gate()], |stream| unsafe {
            sys::gpumem_buffer_end_use(handle, access, stream)
        });
        let result = result.unwrap_or_else(|payload| std::panic::resume_unwind(payload));
        declared.map(|()| result)
    }

    /// Orders what `work` queues on `stream`, such as a cuBLAS call, as a read of these bytes.
    pub fn use_on<R>(&self, stream: &Stream, work: impl FnOnce(*const T) -> R) -> Result<R> {
        self.declare(stream, sys::GPUMEM_ACCESS_READ, |address| work(address))
    }
}

impl<T: Plain, S: StorageMut> Memory<T, S> {
    /// All of it, to write.
    pub fn as_mut_slice(&mut self) -> SliceMut<'_, T> {
        self.as_slice().writable()
    }

    /// As [`slice`](Self::slice), to write.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        self.slice(range).map(Slice::writable)
    }

    /// As [`split_at`](Self::split_at), to write.
    pub fn split_at_mut(&mut self, middle: usize) -> Result<(SliceMut<'_, T>, SliceMut<'_, T>)> {
        self.split_at(middle)
            .map(|(front, back)| (front.writable(), back.writable()))
    }

    /// As [`chunks`](Self::chunks), to write.
    pub fn chunks_mut(
        &mut self,
        len: usize,
    ) -> Result<impl DoubleEndedIterator<Item = SliceMut<'_, T>> + ExactSizeIterator> {
        Ok(self.chunks(len)?.map(Slice::writable))
    }

    /// As [`use_on`](Self::use_on), for work that writes.
    pub fn use_mut_on<R>(&mut self, stream: &Stream, work: impl FnOnce(*mut T) -> R) -> Result<R> {
        self.declare(stream, sys::GPUMEM_ACCESS_READ_WRITE, work)
    }
}
