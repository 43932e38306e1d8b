//! Regions: memory that can be paused, and resumed at the same addresses.

use crate::error::{check, Result};
use crate::handle::{c_string, flag, output, sized, text, Handle};
use crate::options::options;
use crate::{sys, Context};
use std::time::Duration;

options! {
    /// The settings of a resume.
    ResumeOptions {
        /// Keeps the host memory for the next pause, which is then several times as fast.
        keep_host_memory(bool): bool,
    }
}

/// A region's state and figures.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegionInfo {
    pub name: String,
    pub paused: bool,
    /// It is paused, and nothing was saved.
    pub discarded: bool,
    pub live_blocks: u64,
    /// As requested, paused or not.
    pub live_bytes: u64,
    /// The device memory that it holds.
    pub reserved_bytes: u64,
    /// The pinned memory that it holds.
    pub host_bytes: u64,
    /// The latest pause or resume spent this on waiting for work, and on making room.
    pub prepare_time: Duration,
    /// It spent this on getting or freeing host memory.
    pub host_time: Duration,
    /// It spent this on releasing or mapping pages.
    pub pages_time: Duration,
    /// It spent this on queueing copies and waiting for them.
    pub copy_time: Duration,
}

/// A named part of a context's device pool. It lasts as long as the context, paused or not.
#[derive(Debug)]
pub struct Region(Handle<sys::gpumem_region>);

impl Context {
    /// The region of that name, which is made if there is none.
    pub fn region(&self, name: &str) -> Result<Region> {
        let name = c_string(name)?;
        Handle::create(|out| unsafe {
            sys::gpumem_context_get_region(self.handle(), name.as_ptr(), out)
        })
        .map(Region)
    }
}

impl Region {
    /// The handle, for C code that uses the same library. It stays this object's.
    pub fn handle(&self) -> sys::gpumem_region_t {
        self.0 .0
    }

    pub(crate) fn handle_or_none(region: Option<&Self>) -> sys::gpumem_region_t {
        region.map_or(std::ptr::null_mut(), Self::handle)
    }

    /// Waits for the whole device, saves the live bytes on the host, and gives the memory back to
    /// the driver. Until the resume, work on its buffers is an error.
    pub fn pause(&self) -> Result<()> {
        check(unsafe { sys::gpumem_region_pause(self.handle(), std::ptr::null()) })
    }

    /// The same, and saves nothing.
    ///
    /// # Safety
    /// After the resume, each element of its buffers must be written before it is read.
    pub unsafe fn pause_and_discard(&self) -> Result<()> {
        let options = sized!(gpumem_pause_options_t, flags: sys::GPUMEM_PAUSE_DISCARD);
        check(sys::gpumem_region_pause(self.handle(), &options))
    }

    /// Brings the memory back at the same addresses, and frees the host memory.
    pub fn resume(&self) -> Result<()> {
        self.resume_with(&ResumeOptions::default())
    }

    /// The same with options.
    pub fn resume_with(&self, options: &ResumeOptions) -> Result<()> {
        let options = sized!(gpumem_resume_options_t,
            flags: flag(options.keep_host_memory, sys::GPUMEM_RESUME_KEEP_HOST_MEMORY),
        );
        check(unsafe { sys::gpumem_region_resume(self.handle(), &options) })
    }

    /// Works after a fault.
    pub fn info(&self) -> Result<RegionInfo> {
        let info = output(sized!(gpumem_region_info_t), |out| unsafe {
            sys::gpumem_region_get_info(self.handle(), out)
        })?;
        Ok(RegionInfo {
            name: unsafe { text(info.name) },
            paused: info.flags & sys::GPUMEM_REGION_PAUSED != 0,
            discarded: info.flags & sys::GPUMEM_REGION_DISCARDED != 0,
            live_blocks: info.live_blocks,
            live_bytes: info.live_bytes,
            reserved_bytes: info.reserved_bytes,
            host_bytes: info.host_bytes,
            prepare_time: Duration::from_nanos(info.prepare_ns),
            host_time: Duration::from_nanos(info.host_ns),
            pages_time: Duration::from_nanos(info.pages_ns),
            copy_time: Duration::from_nanos(info.copy_ns),
        })
    }

    /// Frees only the handle, and reports any fault.
    pub fn free(self) -> Result<()> {
        self.0.free()
    }
}
