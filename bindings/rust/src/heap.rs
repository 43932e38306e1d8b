//! Memory that kernels allocate from. The library checks every block's address, so all is safe.

use crate::error::{check, Result};
use crate::gate::blocking;
use crate::handle::{c_string, flag, label_pointer, output, sized, Handle};
use crate::memory::{sealed::Sealed, size_of_buffer, Allocation, View};
use crate::options::options;
use crate::plain::{size_in_bytes, written_vec};
use crate::{
    sys, Access, Argument, Buffer, Context, DevicePointer, Kind, Memory, Plain, Storage, Stream,
};
use std::ptr::null_mut;

options! {
    /// The settings of a new heap.
    HeapOptions<'a> {
        /// The heap is prepared on it.
        stream(&'a Stream): Option<&'a Stream>,
        /// A name for messages.
        label(&'a str): &'a str,
    }
}

options! {
    /// The settings of a gather.
    GatherOptions {
        /// NULL stands for an empty block.
        allow_null(bool): bool,
    }
}

/// A heap's figures since it was created or reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeapStats {
    pub capacity_bytes: u64,
    pub live_bytes: u64,
    pub peak_live_bytes: u64,
    pub failed_requests: u64,
    pub failed_bytes: u64,
    pub invalid_frees: u64,
}

/// Blocks end to end: block `i` is the bytes from `offsets[i]` to `offsets[i + 1]`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Gathered<K> {
    pub bytes: Buffer<u8, K>,
    pub offsets: Buffer<u64, K>,
}

/// The storage of a [`HeapBlock`].
#[derive(Debug)]
pub struct InHeap(Allocation);

impl Sealed for InHeap {}
impl Storage for InHeap {
    fn view(&self) -> View<'_> {
        View::whole(&self.0)
    }
}

/// A block's bytes. It does not keep the block from being freed, so it can only be read.
pub type HeapBlock = Memory<u8, InHeap>;

/// A heap for `gpumem_malloc`. As an argument, `&heap` is the kernel's `gpumem_device_heap *`.
#[derive(Debug)]
pub struct Heap {
    handle: Handle<sys::gpumem_heap>,
    memory: Allocation,
}

impl<'a> From<&'a Heap> for Argument<'a> {
    fn from(heap: &'a Heap) -> Self {
        // A whole view's size is never used.
        Self::memory(View::whole(&heap.memory), 0, Access::ReadWrite)
    }
}

impl Heap {
    /// An empty heap with room for `size` bytes.
    pub fn new(context: &Context, size: usize) -> Result<Self> {
        Self::with_options(context, size, &HeapOptions::default())
    }

    /// The same with options.
    pub fn with_options(context: &Context, size: usize, options: &HeapOptions<'_>) -> Result<Self> {
        let label = c_string(options.label)?;
        let options = sized!(gpumem_heap_options_t,
            stream: Stream::handle_or_default(options.stream),
            label: label_pointer(&label),
        );
        let handle = Handle::create(|out| unsafe {
            sys::gpumem_heap_create(context.handle(), size, &options, out)
        })?;
        let memory = Handle::create(|out| unsafe { sys::gpumem_heap_get_buffer(handle.0, out) })?;
        Ok(Self {
            handle,
            memory: Allocation {
                handle: memory,
                // The library forbids work that changes the blocks during a gather.
                gate: Some(Default::default()),
            },
        })
    }

    /// The heap's figures. Waits.
    pub fn stats(&self) -> Result<HeapStats> {
        let stats = output(sized!(gpumem_heap_stats_t), |out| unsafe {
            sys::gpumem_heap_get_stats(self.handle.0, out)
        })?;
        Ok(HeapStats {
            capacity_bytes: stats.capacity_bytes,
            live_bytes: stats.live_bytes,
            peak_live_bytes: stats.peak_live_bytes,
            failed_requests: stats.failed_requests,
            failed_bytes: stats.failed_bytes,
            invalid_frees: stats.invalid_frees,
        })
    }

    /// Queues the freeing of every block.
    pub fn reset(&mut self, stream: &Stream) -> Result<()> {
        stream.queue([self.memory.gate.as_ref()], |stream| unsafe {
            sys::gpumem_heap_reset(self.handle.0, stream)
        })
    }

    /// A live block, with the size that was asked for. Waits.
    pub fn view_block(&self, block: DevicePointer) -> Result<HeapBlock> {
        let handle = Handle::create(|out| unsafe {
            sys::gpumem_heap_view_block(self.handle.0, block.0 as _, out)
        })?;
        let size = size_of_buffer(&handle)?;
        Ok(Memory::assemble(
            InHeap(Allocation { handle, gate: None }),
            size,
        ))
    }

    /// The first `len` elements of a block. Waits.
    pub fn read_block<T: Plain>(&self, block: DevicePointer, len: usize) -> Result<Vec<T>> {
        let size = size_in_bytes::<T>(len)?;
        unsafe {
            written_vec(len, |to| {
                check(sys::gpumem_heap_read_block(
                    self.handle.0,
                    block.0 as _,
                    to,
                    size,
                ))
            })
        }
    }

    /// Frees one block. Waits.
    pub fn release_block(&mut self, block: DevicePointer) -> Result<()> {
        check(unsafe { sys::gpumem_heap_release_block(self.handle.0, block.0 as _) })
    }

    /// Copies blocks into one new buffer. Waits.
    pub fn gather<K: Kind>(
        &mut self,
        blocks: &Memory<DevicePointer, impl Storage>,
    ) -> Result<Gathered<K>> {
        self.gather_with(blocks, &GatherOptions::default())
    }

    /// The same with options.
    pub fn gather_with<K: Kind>(
        &mut self,
        blocks: &Memory<DevicePointer, impl Storage>,
        options: &GatherOptions,
    ) -> Result<Gathered<K>> {
        let options = sized!(gpumem_gather_options_t,
            flags: flag(options.allow_null, sys::GPUMEM_GATHER_ALLOW_NULL),
            kind: K::KIND as u32,
        );
        let (mut bytes, mut offsets) = (Handle(null_mut()), Handle(null_mut()));
        blocks.with_handle(|list| {
            blocking(
                [self.memory.gate.as_ref(), blocks.storage.view().gate()],
                || unsafe {
                    sys::gpumem_heap_gather(
                        self.handle.0,
                        list,
                        &options,
                        &mut bytes.0,
                        &mut offsets.0,
                    )
                },
            )
        })?;
        let size = size_of_buffer(&bytes)?;
        Ok(Gathered {
            bytes: Buffer::own(bytes, size),
            offsets: Buffer::own(offsets, blocks.len() + 1),
        })
    }

    /// Waits for the work on the heap, and reports any fault.
    pub fn free(self) -> Result<()> {
        drop(self.memory);
        self.handle.free()
    }
}
