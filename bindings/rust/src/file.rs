//! Copies between buffers and regular files, with no copy of the whole on the host.

use crate::error::Result;
use crate::gate::{blocking, Gate};
use crate::handle::c_string;
use crate::{sys, Memory, Plain, Storage, StorageMut};
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::sync::Arc;

impl<T: Plain, S: Storage> Memory<T, S> {
    /// Makes a file of the elements' bytes, which appears whole or not at all. Waits.
    pub fn copy_to_file(&self, path: impl AsRef<Path>) -> Result<()> {
        let (from, path) = (self.storage.view(), c_string(path.as_ref())?);
        let size = self.size_in_bytes();
        blocking([from.gate()], || unsafe {
            sys::gpumem_buffer_read_to_file(from.handle(), from.offset, path.as_ptr(), size)
        })
    }
}

impl<T: Plain, S: StorageMut> Memory<T, S> {
    /// Fills the elements from a file, starting `file_offset` bytes into it. Waits.
    pub fn copy_from_file(&mut self, path: impl AsRef<Path>, file_offset: u64) -> Result<()> {
        let (to, path) = (self.storage.view(), c_string(path.as_ref())?);
        let (name, size) = (path.as_ptr(), self.size_in_bytes());
        blocking([to.gate()], || unsafe {
            sys::gpumem_buffer_write_from_file(to.handle(), to.offset, name, file_offset, size)
        })
    }
}

/// Many copies from one open file, with no pause between them. They run in no set order.
#[derive(Default)]
pub struct FileBatch<'a> {
    copies: Vec<sys::gpumem_file_copy_t>,
    gates: Vec<Option<&'a Arc<Gate>>>,
}

impl<'a> FileBatch<'a> {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a buffer or a slice, to be filled from `file_offset` bytes into the file.
    pub fn push<T: Plain>(
        &mut self,
        destination: &'a mut Memory<T, impl StorageMut>,
        file_offset: u64,
    ) {
        let to = destination.storage.view();
        self.copies.push(sys::gpumem_file_copy_t {
            buffer: to.handle(),
            offset: to.offset,
            file_offset,
            size: destination.size_in_bytes(),
        });
        self.gates.push(to.gate());
    }

    /// Makes the copies, and leaves the file's position alone. Waits.
    pub fn run(self, file: impl AsFd) -> Result<()> {
        let descriptor = file.as_fd().as_raw_fd();
        blocking(self.gates, || unsafe {
            sys::gpumem_copy_batch_from_file(self.copies.as_ptr(), self.copies.len(), descriptor)
        })
    }
}
