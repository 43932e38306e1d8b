//! The same bytes as elements of another type.

use crate::error::{Error, Result};
use crate::{sys, Buffer, Kind, Memory, Plain, Slice, SliceMut, Storage, StorageMut};
use std::any::type_name;
use std::mem::{align_of, size_of};

impl<T: Plain, S: Storage> Memory<T, S> {
    /// The same bytes as another type, with no call or copy. They must be a whole number of `U`,
    /// or it gives `SizeMismatch`. They must start a multiple of its alignment into the buffer, or
    /// it gives `InvalidArgument`.
    pub fn cast<U: Plain>(&self) -> Result<Slice<'_, U>> {
        let (view, size, name) = (self.storage.view(), self.size_in_bytes(), type_name::<U>());
        if size.checked_rem(size_of::<U>()) != Some(0) {
            let each = size_of::<U>();
            let message = format!("{size} bytes are no whole number of {name}, which has {each}");
            return Err(Error::new(sys::GPUMEM_ERROR_SIZE_MISMATCH, message));
        }
        if view.offset % align_of::<U>() != 0 {
            let (start, alignment) = (view.offset, align_of::<U>());
            let message =
                format!("the slice starts at byte {start}, and {name} is aligned to {alignment}");
            return Err(Error::new(sys::GPUMEM_ERROR_INVALID_ARGUMENT, message));
        }
        Ok(Memory::assemble(view, size / size_of::<U>()))
    }
}

impl<T: Plain, S: StorageMut> Memory<T, S> {
    /// As [`cast`](Self::cast), to write.
    pub fn cast_mut<U: Plain>(&mut self) -> Result<SliceMut<'_, U>> {
        self.cast().map(Slice::writable)
    }
}

impl<T: Plain, K: Kind> Buffer<T, K> {
    /// As [`cast`](Self::cast), for the buffer itself. On failure the buffer is dropped, so ask
    /// `cast` first if its size is in doubt.
    pub fn into_cast<U: Plain>(self) -> Result<Buffer<U, K>> {
        let len = self.cast::<U>()?.len();
        Ok(Memory::assemble(self.storage, len))
    }
}
