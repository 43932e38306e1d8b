//! Contexts and their pools.

use crate::callback::Pressure;
use crate::error::{check, Result};
use crate::handle::{flag, lock, nanoseconds, output, sized, text, Handle};
use crate::options::options;
use crate::{sys, DevicePointer};
use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Where memory lies. A context has a pool for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
#[non_exhaustive]
pub enum MemoryKind {
    Device = sys::GPUMEM_MEMORY_DEVICE,
    Pinned = sys::GPUMEM_MEMORY_PINNED,
    Managed = sys::GPUMEM_MEMORY_MANAGED,
}

impl MemoryKind {
    pub(crate) fn from_raw(kind: u32) -> Self {
        match kind {
            sys::GPUMEM_MEMORY_PINNED => Self::Pinned,
            sys::GPUMEM_MEMORY_MANAGED => Self::Managed,
            _ => Self::Device,
        }
    }
}

options! {
    /// The settings of a new context.
    ContextOptions {
        /// The device's ordinal. Default: 0.
        device(i32): i32,
        /// Use the device's one process-wide context.
        shared(bool): bool,
        /// Take memory in slabs, as legacy IPC handles need, and not as mapped pages.
        slabs(bool): bool,
        /// The most device memory that the pool may hold. Default: `GPUMEM_LIMIT`, or else no limit.
        limit_bytes(u64): Option<u64>,
        /// Device memory to hold back for a rescue's helper.
        rescue_headroom_bytes(u64): u64,
    }
}

/// The figures of one pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    pub uses_slabs: bool,
    pub live_blocks: u64,
    pub live_bytes: u64,
    pub peak_live_bytes: u64,
    pub reserved_bytes: u64,
    pub peak_reserved_bytes: u64,
    pub limit_bytes: Option<u64>,
    pub remapped_bytes: u64,
    pub failed_allocations: u64,
}

/// A live block of a pool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockInfo {
    pub address: DevicePointer,
    pub size: usize,
    pub label: String,
}

/// Pools and streams on one device. What is made from it keeps them alive, so it can go first.
#[derive(Debug)]
pub struct Context {
    handle: Handle<sys::gpumem_context>,
    pressure: Mutex<Option<Pressure>>,
}

impl Context {
    /// A context on device 0.
    pub fn new() -> Result<Self> {
        Self::with_options(&ContextOptions::default())
    }

    /// A context with other settings.
    pub fn with_options(options: &ContextOptions) -> Result<Self> {
        let options = sized!(gpumem_context_options_t,
            flags: flag(options.shared, sys::GPUMEM_CONTEXT_SHARED)
                | flag(options.slabs, sys::GPUMEM_CONTEXT_SLABS)
                | flag(options.limit_bytes.is_some(), sys::GPUMEM_CONTEXT_LIMIT_IS_SET),
            device: options.device,
            limit_bytes: options.limit_bytes.unwrap_or(0),
            rescue_headroom_bytes: options.rescue_headroom_bytes,
        );
        Handle::create(|out| unsafe { sys::gpumem_context_create(&options, out) }).map(Self::own)
    }

    pub(crate) fn own(handle: Handle<sys::gpumem_context>) -> Self {
        Self {
            handle,
            pressure: Mutex::default(),
        }
    }

    /// The C handle, which stays this object's.
    pub fn handle(&self) -> sys::gpumem_context_t {
        self.handle.0
    }

    /// A health check, which fails only with a fatal error.
    pub fn status(&self) -> Result<()> {
        check(unsafe { sys::gpumem_context_status(self.handle()) })
    }

    /// Waits for the work on the context's streams, and for their callbacks.
    pub fn wait(&self) -> Result<()> {
        self.wait_timeout(Duration::MAX)
    }

    /// The same, or gives `Timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        check(unsafe { sys::gpumem_context_wait(self.handle(), nanoseconds(timeout)) })
    }

    /// Gives cached memory back to the driver, down to `keep_bytes` a pool. Waits.
    pub fn trim(&self, keep_bytes: u64) -> Result<()> {
        check(unsafe { sys::gpumem_context_trim(self.handle(), keep_bytes) })
    }

    /// The figures of one pool. Works after a fault.
    pub fn stats(&self, kind: MemoryKind) -> Result<PoolStats> {
        let stats = output(sized!(gpumem_pool_stats_t), |out| unsafe {
            sys::gpumem_context_get_stats(self.handle(), kind as u32, out)
        })?;
        Ok(PoolStats {
            uses_slabs: stats.flags & sys::GPUMEM_POOL_USES_SLABS != 0,
            live_blocks: stats.live_blocks,
            live_bytes: stats.live_bytes,
            peak_live_bytes: stats.peak_live_bytes,
            reserved_bytes: stats.reserved_bytes,
            peak_reserved_bytes: stats.peak_reserved_bytes,
            limit_bytes: (stats.limit_bytes != u64::MAX).then_some(stats.limit_bytes),
            remapped_bytes: stats.remapped_bytes,
            failed_allocations: stats.failed_allocations,
        })
    }

    /// Lowers every pool's peaks to its current figures.
    pub fn reset_peaks(&self) -> Result<()> {
        check(unsafe { sys::gpumem_context_reset_peaks(self.handle()) })
    }

    /// One pool's live blocks, by address. Works after a fault.
    pub fn snapshot(&self, kind: MemoryKind) -> Result<Vec<BlockInfo>> {
        unsafe extern "C" fn visit(blocks: *mut c_void, block: *const sys::gpumem_block_info_t) {
            let block = &*block;
            let address = DevicePointer(block.address as usize);
            (*blocks.cast::<Vec<BlockInfo>>()).push(BlockInfo {
                address,
                size: block.size,
                label: text(block.label),
            });
        }
        let mut blocks = Vec::<BlockInfo>::new();
        let data = std::ptr::addr_of_mut!(blocks).cast();
        check(unsafe {
            sys::gpumem_context_snapshot(self.handle(), kind as u32, Some(visit), data)
        })?;
        Ok(blocks)
    }

    /// The addresses behind the device pool's reserved bytes, in order. Works after a fault.
    pub fn reserved_ranges(&self) -> Result<Vec<Range<u64>>> {
        let mut found = Vec::new();
        loop {
            let count = output(0, |out| unsafe {
                sys::gpumem_context_list_reserved(
                    self.handle(),
                    found.as_mut_ptr(),
                    found.len(),
                    out,
                )
            })?;
            if count <= found.len() {
                return Ok(found[..count]
                    .iter()
                    .map(|one| one.address..one.address + one.size)
                    .collect());
            }
            found.resize(
                count,
                sys::gpumem_range_t {
                    address: 0,
                    size: 0,
                },
            );
        }
    }

    /// Counts another allocator's device memory in the statistics and against the limit.
    pub fn count_outside_memory(&self, change_bytes: i64) -> Result<()> {
        check(unsafe { sys::gpumem_context_count_outside_memory(self.handle(), change_bytes) })
    }

    /// Changes the device pool's limit. Live buffers stay, even above it.
    pub fn set_limit(&self, limit_bytes: Option<u64>) -> Result<()> {
        check(unsafe {
            sys::gpumem_context_set_limit(self.handle(), limit_bytes.unwrap_or(u64::MAX))
        })
    }

    /// Runs `callback` with the kind and size of an allocation that is about to fail, which is then
    /// tried again. It may drop buffers, but must queue no work. It ends with this object.
    pub fn set_pressure_callback(
        &self,
        callback: impl Fn(MemoryKind, u64) + Send + Sync + 'static,
    ) -> Result<()> {
        let mut current = lock(&self.pressure);
        let _previous = current.replace(Pressure::install(self.handle(), Arc::new(callback))?);
        drop(current);
        Ok(())
    }

    /// Removes the pressure callback. A run that has begun goes on.
    pub fn clear_pressure_callback(&self) {
        let _previous = lock(&self.pressure).take();
    }

    /// Lets work on another device's streams use this context's buffers.
    pub fn enable_peer(&self, device: i32) -> Result<()> {
        check(unsafe { sys::gpumem_context_enable_peer(self.handle(), device) })
    }

    fn info(&self) -> Result<sys::gpumem_context_info_t> {
        output(sized!(gpumem_context_info_t), |out| unsafe {
            sys::gpumem_context_get_info(self.handle(), out)
        })
    }

    /// The device's ordinal.
    pub fn device(&self) -> Result<i32> {
        Ok(self.info()?.device)
    }

    /// The primary `CUcontext`.
    pub fn raw(&self) -> Result<*mut c_void> {
        Ok(self.info()?.raw)
    }

    /// The device's free and total bytes, over all processes.
    pub fn device_memory(&self) -> Result<(u64, u64)> {
        output((0, 0), |(free, total)| unsafe {
            sys::gpumem_context_get_device_memory(self.handle(), free, total)
        })
    }

    /// Fails, with the reason, if the device pool could not be rescued after a fault.
    pub fn check_rescue(&self) -> Result<()> {
        check(unsafe { sys::gpumem_context_check_rescue(self.handle()) })
    }

    /// Makes the primary context current on this thread, for other CUDA libraries.
    pub fn make_current(&self) -> Result<()> {
        check(unsafe { sys::gpumem_context_make_current(self.handle()) })
    }

    /// Waits for the context's work, and reports any fault.
    pub fn free(self) -> Result<()> {
        self.handle.free()
    }
}
