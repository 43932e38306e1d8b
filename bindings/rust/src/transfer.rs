//! Copies and fills. Lengths must be equal, or nothing is written.

use crate::error::{same_length, Result};
use crate::gate::blocking;
use crate::memory::View;
use crate::plain::{bytes_of, written_vec};
use crate::{sys, Memory, Plain, Storage, StorageMut, Stream};
use std::ffi::c_void;

fn write(to: View<'_>, source: *const c_void, size: usize, stream: Option<&Stream>) -> Result<()> {
    match stream {
        None => blocking([to.gate()], || unsafe {
            sys::gpumem_buffer_write(to.handle(), to.offset, source, size)
        }),
        Some(stream) => stream.queue([to.gate()], |stream| unsafe {
            sys::gpumem_buffer_write_async(to.handle(), to.offset, source, size, stream)
        }),
    }
}

fn copy(to: View<'_>, from: View<'_>, size: usize, stream: Option<&Stream>) -> Result<()> {
    let gates = [to.gate(), from.gate()];
    match stream {
        None => blocking(gates, || unsafe {
            sys::gpumem_buffer_copy_range(to.handle(), to.offset, from.handle(), from.offset, size)
        }),
        Some(stream) => stream.queue(gates, |stream| unsafe {
            sys::gpumem_buffer_copy_range_async(
                to.handle(),
                to.offset,
                from.handle(),
                from.offset,
                size,
                stream,
            )
        }),
    }
}

pub(crate) fn fill(
    to: View<'_>,
    size: usize,
    element: &[u8],
    stream: Option<&Stream>,
) -> Result<()> {
    let repeats = |period: &usize| {
        element.len() % period == 0
            && element
                .chunks(*period)
                .all(|part| part == &element[..*period])
    };
    let pattern = element.as_ptr().cast();
    if size == 0 {
        return write(to, pattern, 0, stream);
    }
    match ([1, 2, 4, 8].into_iter().find(repeats), stream) {
        (Some(period), None) => blocking([to.gate()], || unsafe {
            sys::gpumem_buffer_fill(to.handle(), to.offset, size, pattern, period)
        }),
        (Some(period), Some(stream)) => stream.queue([to.gate()], |stream| unsafe {
            sys::gpumem_buffer_fill_async(to.handle(), to.offset, size, pattern, period, stream)
        }),
        // The library has no such pattern, so write one element and keep doubling it.
        (None, _) => {
            write(to, pattern, element.len(), stream)?;
            let mut done = element.len();
            while done < size {
                let step = done.min(size - done);
                copy(
                    View {
                        offset: to.offset + done,
                        ..to
                    },
                    to,
                    step,
                    stream,
                )?;
                done += step;
            }
            Ok(())
        }
    }
}

impl<T: Plain, S: Storage> Memory<T, S> {
    /// `destination` must have room for all the elements.
    pub(crate) unsafe fn read_into(&self, destination: *mut c_void) -> Result<()> {
        let from = self.storage.view();
        blocking([from.gate()], || {
            sys::gpumem_buffer_read(
                from.handle(),
                from.offset,
                destination,
                self.size_in_bytes(),
            )
        })
    }

    /// Downloads the elements. Waits.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        unsafe { written_vec(self.len, |destination| self.read_into(destination)) }
    }

    /// Downloads into a host slice. Waits.
    pub fn copy_to(&self, destination: &mut [T]) -> Result<()> {
        same_length(destination.len(), self.len)?;
        unsafe { self.read_into(destination.as_mut_ptr().cast()) }
    }

    /// Queues a copy into memory that the crate owns. With a pinned buffer, that is a download.
    ///
    /// A host slice is refused, as nothing could keep it alive for the copy:
    /// ```compile_fail,E0308
    /// fn download(buffer: &gpumem::DeviceBuffer<u8>, host: &mut [u8], stream: &gpumem::Stream) {
    ///     let _ = buffer.copy_to_async(host, stream);
    /// }
    /// ```
    pub fn copy_to_async(
        &self,
        destination: &mut Memory<T, impl StorageMut>,
        stream: &Stream,
    ) -> Result<()> {
        destination.copy_from_device_async(self, stream)
    }
}

impl<T: Plain, S: StorageMut> Memory<T, S> {
    /// Uploads a host slice. Waits.
    pub fn copy_from(&mut self, source: &[T]) -> Result<()> {
        same_length(self.len, source.len())?;
        write(
            self.storage.view(),
            source.as_ptr().cast(),
            self.size_in_bytes(),
            None,
        )
    }

    /// Queues an upload. The bytes have been taken when it returns.
    pub fn copy_from_async(&mut self, source: &[T], stream: &Stream) -> Result<()> {
        same_length(self.len, source.len())?;
        write(
            self.storage.view(),
            source.as_ptr().cast(),
            self.size_in_bytes(),
            Some(stream),
        )
    }

    /// Copies from a buffer or slice of any kind. Waits.
    pub fn copy_from_device(&mut self, source: &Memory<T, impl Storage>) -> Result<()> {
        same_length(self.len, source.len)?;
        copy(
            self.storage.view(),
            source.storage.view(),
            self.size_in_bytes(),
            None,
        )
    }

    /// Queues the same.
    pub fn copy_from_device_async(
        &mut self,
        source: &Memory<T, impl Storage>,
        stream: &Stream,
    ) -> Result<()> {
        same_length(self.len, source.len)?;
        copy(
            self.storage.view(),
            source.storage.view(),
            self.size_in_bytes(),
            Some(stream),
        )
    }

    /// Sets every element. Waits.
    pub fn fill(&mut self, value: T) -> Result<()> {
        fill(
            self.storage.view(),
            self.size_in_bytes(),
            bytes_of(&value),
            None,
        )
    }

    /// Queues the same.
    pub fn fill_async(&mut self, value: T, stream: &Stream) -> Result<()> {
        fill(
            self.storage.view(),
            self.size_in_bytes(),
            bytes_of(&value),
            Some(stream),
        )
    }
}
