//! Pitched and batched copies.

use crate::error::{overflow, same_length, Error, Result};
use crate::gate::{blocking, Gate};
use crate::handle::sized;
use crate::options::options;
use crate::plain::size_in_bytes;
use crate::{sys, Memory, Plain, Storage, StorageMut, Stream};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Arc;

struct End<'a> {
    place: sys::gpumem_place_t,
    len: usize,
    gate: Option<&'a Arc<Gate>>,
}

impl<'a> End<'a> {
    fn host<T>(address: *mut T, len: usize) -> Self {
        Self {
            place: sys::gpumem_place_t {
                buffer: null_mut(),
                host: address.cast(),
                offset: 0,
            },
            len,
            gate: None,
        }
    }

    fn memory<T>(memory: &'a Memory<T, impl Storage>) -> Self {
        let view = memory.storage.view();
        let place = sys::gpumem_place_t {
            buffer: view.handle(),
            host: null_mut(),
            offset: view.offset,
        };
        Self {
            place,
            len: memory.len,
            gate: view.gate(),
        }
    }
}

/// What a copy reads: a `&[T]`, or a `&` of a buffer or slice.
pub struct Source<'a, T>(End<'a>, PhantomData<&'a [T]>);

/// What a copy writes: a `&mut [T]`, or a `&mut` of a buffer or slice.
pub struct Destination<'a, T>(End<'a>, PhantomData<&'a mut [T]>);

impl<'a, T: Plain> From<&'a [T]> for Source<'a, T> {
    fn from(host: &'a [T]) -> Self {
        Self(End::host(host.as_ptr().cast_mut(), host.len()), PhantomData)
    }
}

impl<'a, T: Plain, S: Storage> From<&'a Memory<T, S>> for Source<'a, T> {
    fn from(memory: &'a Memory<T, S>) -> Self {
        Self(End::memory(memory), PhantomData)
    }
}

impl<'a, T: Plain> From<&'a mut [T]> for Destination<'a, T> {
    fn from(host: &'a mut [T]) -> Self {
        Self(End::host(host.as_mut_ptr(), host.len()), PhantomData)
    }
}

impl<'a, T: Plain, S: StorageMut> From<&'a mut Memory<T, S>> for Destination<'a, T> {
    fn from(memory: &'a mut Memory<T, S>) -> Self {
        Self(End::memory(memory), PhantomData)
    }
}

options! {
    /// The shape of a rectangle or a box, in elements.
    PitchedCopy {
        /// The elements in a row.
        width(usize): usize,
        /// The rows in a layer.
        height(usize): usize,
        /// The layers. 0 means 1.
        depth(usize): usize,
        /// From one row's start to the next. 0 means `width`.
        destination_row_pitch(usize): usize,
        /// From one layer's start to the next. 0 means `height` row pitches.
        destination_layer_pitch(usize): usize,
        /// From one row's start to the next. 0 means `width`.
        source_row_pitch(usize): usize,
        /// From one layer's start to the next. 0 means `height` row pitches.
        source_layer_pitch(usize): usize,
    }
}

impl PitchedCopy {
    /// One layer of `height` rows of `width` elements, dense at both ends.
    pub fn new(width: usize, height: usize) -> Self {
        Self::default().width(width).height(height)
    }

    /// The elements from the first to the last.
    fn extent(&self, row_pitch: usize, layer_pitch: usize) -> Option<usize> {
        if self.width == 0 || self.height == 0 {
            return Some(0);
        }
        let row = if row_pitch == 0 {
            self.width
        } else {
            row_pitch
        };
        let layer = if layer_pitch == 0 {
            row.checked_mul(self.height)?
        } else {
            layer_pitch
        };
        let last_layer = layer.checked_mul(self.depth.saturating_sub(1))?;
        last_layer
            .checked_add(row.checked_mul(self.height - 1)?)?
            .checked_add(self.width)
    }

    // The library knows the bounds of neither a slice nor host memory.
    fn describe<T>(&self, to: &End<'_>, from: &End<'_>) -> Result<sys::gpumem_pitched_copy_t> {
        for (name, end, row, layer) in [
            (
                "destination",
                to,
                self.destination_row_pitch,
                self.destination_layer_pitch,
            ),
            (
                "source",
                from,
                self.source_row_pitch,
                self.source_layer_pitch,
            ),
        ] {
            let extent = self.extent(row, layer).ok_or_else(overflow)?;
            if extent > end.len {
                let message = format!(
                    "the copy spans {extent} elements, and its {name} has {}",
                    end.len
                );
                return Err(Error::new(sys::GPUMEM_ERROR_OUT_OF_RANGE, message));
            }
        }
        Ok(sized!(gpumem_pitched_copy_t,
            width: size_in_bytes::<T>(self.width)?,
            height: self.height,
            depth: self.depth,
            destination: to.place,
            destination_row_pitch: size_in_bytes::<T>(self.destination_row_pitch)?,
            destination_layer_pitch: size_in_bytes::<T>(self.destination_layer_pitch)?,
            source: from.place,
            source_row_pitch: size_in_bytes::<T>(self.source_row_pitch)?,
            source_layer_pitch: size_in_bytes::<T>(self.source_layer_pitch)?,
        ))
    }

    /// Copies from the start of one to the start of the other. One must be a buffer. Waits.
    pub fn run<'a, T: Plain>(
        &self,
        destination: impl Into<Destination<'a, T>>,
        source: impl Into<Source<'a, T>>,
    ) -> Result<()> {
        let (to, from) = (destination.into().0, source.into().0);
        let copy = self.describe::<T>(&to, &from)?;
        blocking([to.gate, from.gate], || unsafe {
            sys::gpumem_copy_pitched(&copy)
        })
    }

    /// Queues the same. A host source has been taken when it returns.
    pub fn run_async<'a, T: Plain>(
        &self,
        destination: &mut Memory<T, impl StorageMut>,
        source: impl Into<Source<'a, T>>,
        stream: &Stream,
    ) -> Result<()> {
        let (to, from) = (End::memory(destination), source.into().0);
        let copy = self.describe::<T>(&to, &from)?;
        stream.queue([to.gate, from.gate], |stream| unsafe {
            sys::gpumem_copy_pitched_async(&copy, stream)
        })
    }
}

/// Many copies for much less than a call each. They run in no set order.
///
/// ```compile_fail,E0502
/// fn peek(buffer: &gpumem::DeviceBuffer<u8>, host: &mut [u8]) -> gpumem::Result<()> {
///     let mut batch = gpumem::CopyBatch::new();
///     batch.push(&mut *host, buffer)?;
///     println!("{host:?}");
///     batch.run()
/// }
/// ```
#[derive(Default)]
pub struct CopyBatch<'a> {
    copies: Vec<sys::gpumem_copy_t>,
    gates: Vec<Option<&'a Arc<Gate>>>,
}

impl<'a> CopyBatch<'a> {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a copy, which has a buffer at one end at least.
    pub fn push<T: Plain>(
        &mut self,
        destination: impl Into<Destination<'a, T>>,
        source: impl Into<Source<'a, T>>,
    ) -> Result<()> {
        let (to, from) = (destination.into().0, source.into().0);
        same_length(to.len, from.len)?;
        let size = size_in_bytes::<T>(to.len)?;
        self.copies.push(sys::gpumem_copy_t {
            destination: to.place,
            source: from.place,
            size,
        });
        self.gates.extend([to.gate, from.gate]);
        Ok(())
    }

    /// Makes the copies. Waits.
    pub fn run(self) -> Result<()> {
        blocking(self.gates, || unsafe {
            sys::gpumem_copy_batch(self.copies.as_ptr(), self.copies.len())
        })
    }

    /// Queues them. A host destination gives `InvalidArgument`.
    pub fn run_async(self, stream: &Stream) -> Result<()> {
        stream.queue(self.gates, |stream| unsafe {
            sys::gpumem_copy_batch_async(self.copies.as_ptr(), self.copies.len(), stream)
        })
    }
}
