//! Reading memory after a fault.

use crate::error::{check, check_bare, same_length, Result};
use crate::gate::{blocking, Gate};
use crate::handle::{c_string, nanoseconds, sized, zeros};
use crate::plain::{size_in_bytes, written_vec};
use crate::{sys, DevicePointer, Memory, Plain, Storage};
use std::ffi::CString;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// How far rescued bytes can be trusted. A wild write may have damaged them in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RescueState {
    /// All the work that wrote them is known to have finished.
    Clean,
    /// Some of it is not.
    BeingWritten,
    /// Their address has been given out, so untracked work could be writing them.
    Unknown,
}

impl RescueState {
    fn from_raw(state: u32) -> Self {
        match state {
            sys::GPUMEM_RESCUED_CLEAN => Self::Clean,
            sys::GPUMEM_RESCUED_BEING_WRITTEN => Self::BeingWritten,
            _ => Self::Unknown,
        }
    }
}

impl<T: Plain, S: Storage> Memory<T, S> {
    /// Reads device or pinned memory, even after a fault. Waits.
    pub fn rescue(&self) -> Result<(Vec<T>, RescueState)> {
        let (view, mut state) = (self.storage.view(), 0);
        let values = unsafe {
            written_vec(self.len, |to| {
                blocking([view.gate()], || {
                    sys::gpumem_buffer_rescue(
                        view.handle(),
                        view.offset,
                        to,
                        self.size_in_bytes(),
                        &mut state,
                    )
                })
            })
        }?;
        Ok((values, RescueState::from_raw(state)))
    }

    /// The same into a file, which appears whole or not at all.
    pub fn rescue_to_file(&self, path: impl AsRef<Path>) -> Result<RescueState> {
        let mut rescue = RescueBatch::new();
        rescue.push_file(path, self)?;
        rescue.run().remove(0)
    }
}

impl DevicePointer {
    /// Reads `len` elements from an address in a device pool, even after a fault. Waits.
    ///
    /// Memory that has been freed gives `NotFound`. If it has been allocated again, or was a block
    /// of a [`Heap`](crate::Heap), this gives whatever bytes are there now. That is safe: another
    /// process copies them, so no reference to them is made, and any bytes are a valid `T`.
    pub fn rescue<T: Plain>(self, len: usize) -> Result<Vec<T>> {
        let size = size_in_bytes::<T>(len)?;
        unsafe {
            written_vec(len, |to| {
                check(sys::gpumem_pointer_rescue(self.0 as _, to, size))
            })
        }
    }
}

/// Several rescues in one call.
#[derive(Default)]
pub struct RescueBatch<'a> {
    items: Vec<sys::gpumem_rescue_item_t>,
    paths: Vec<CString>,
    gates: Vec<Option<&'a Arc<Gate>>>,
}

impl<'a> RescueBatch<'a> {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    fn item<T: Plain>(&mut self, source: &'a Memory<T, impl Storage>) -> sys::gpumem_rescue_item_t {
        let view = source.storage.view();
        self.gates.push(view.gate());
        sys::gpumem_rescue_item_t {
            buffer: view.handle(),
            offset: view.offset,
            size: source.size_in_bytes(),
            ..zeros()
        }
    }

    /// Adds a rescue into a host slice.
    pub fn push<T: Plain>(
        &mut self,
        destination: &'a mut [T],
        source: &'a Memory<T, impl Storage>,
    ) -> Result<()> {
        same_length(destination.len(), source.len())?;
        let mut item = self.item(source);
        item.destination = destination.as_mut_ptr().cast();
        self.items.push(item);
        Ok(())
    }

    /// Adds a rescue into a file.
    pub fn push_file<T: Plain>(
        &mut self,
        path: impl AsRef<Path>,
        source: &'a Memory<T, impl Storage>,
    ) -> Result<()> {
        self.paths.push(c_string(path.as_ref())?);
        let mut item = self.item(source);
        item.path = self.paths[self.paths.len() - 1].as_ptr();
        self.items.push(item);
        Ok(())
    }

    /// Rescues all that it can, and gives each item's result. Waits.
    pub fn run(self) -> Vec<Result<RescueState>> {
        self.run_with(sized!(gpumem_rescue_options_t))
    }

    /// The same, with another limit than 60 s for each answer of the helper process.
    pub fn run_timeout(self, timeout: Duration) -> Vec<Result<RescueState>> {
        self.run_with(sized!(gpumem_rescue_options_t, timeout_ns: nanoseconds(timeout).max(1)))
    }

    fn run_with(mut self, options: sys::gpumem_rescue_options_t) -> Vec<Result<RescueState>> {
        let (items, count) = (self.items.as_mut_ptr(), self.items.len());
        let mut detail = blocking(self.gates, || unsafe {
            sys::gpumem_rescue_batch(items, count, &options)
        })
        .err();
        let whole_failure = detail.clone();
        let result_of = |item: &sys::gpumem_rescue_item_t| {
            if item.state != sys::GPUMEM_RESCUED_NOTHING {
                return Ok(RescueState::from_raw(item.state));
            }
            // The library's message is that of the first failure.
            detail.take().map_or(Ok(()), Err)?;
            check_bare(item.status, "the item was not rescued")?;
            whole_failure.clone().map_or(Ok(RescueState::Unknown), Err)
        };
        self.items.iter().map(result_of).collect()
    }
}
