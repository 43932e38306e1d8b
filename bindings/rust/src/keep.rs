//! Memory that outlives its process, with the help of `gpumem run`.

use crate::error::{check, Result};
use crate::handle::{c_string, flag, nanoseconds, output, sized, text, zeros, Handle};
use crate::options::options;
use crate::{sys, Context, DeviceBuffer, Memory, Plain, Storage, Stream};
use std::ffi::{c_void, CString};
use std::mem::size_of;
use std::ptr::null;
use std::time::Duration;

type Recover<T> = unsafe extern "C" fn(
    sys::gpumem_context_t,
    *const std::ffi::c_char,
    *const sys::gpumem_recover_options_t,
    *mut *mut T,
) -> sys::gpumem_status_t;

fn recover_with<T: crate::handle::Object>(
    recover: Recover<T>,
    context: &Context,
    name: &str,
    timeout: Option<Duration>,
) -> Result<Option<Handle<T>>> {
    let name = c_string(name)?;
    let options = sized!(gpumem_recover_options_t,
        flags: flag(timeout.is_some(), sys::GPUMEM_RECOVER_TIMEOUT_IS_SET),
        timeout_ns: timeout.map_or(0, nanoseconds),
    );
    let handle =
        Handle::create(|out| unsafe { recover(context.handle(), name.as_ptr(), &options, out) })?;
    Ok((!handle.0.is_null()).then_some(handle))
}

impl<T: Plain, S: Storage> Memory<T, S> {
    /// Waits for the work on this device memory, then gives it to the keeper in place of what had
    /// that name. It has no marks, so it comes back as it is. False if there is no keeper.
    pub fn keep(&self, name: &str) -> Result<bool> {
        let name = c_string(name)?;
        let mut is_kept = 0;
        self.with_handle(|handle| {
            check(unsafe { sys::gpumem_buffer_keep(handle, name.as_ptr(), null(), &mut is_kept) })
        })?;
        Ok(is_kept != 0)
    }
}

impl<T: Plain> DeviceBuffer<T> {
    /// The one buffer that is kept under that name, once its last writer has died. Gives `Torn`.
    pub fn recover(context: &Context, name: &str) -> Result<Option<Self>> {
        recover_with(sys::gpumem_buffer_recover, context, name, None)?
            .map(Self::own_received)
            .transpose()
    }
}

/// Gathers the items of a [`State`].
#[derive(Debug, Default)]
#[must_use]
pub struct StateBuilder {
    items: Vec<(Handle<sys::gpumem_buffer>, CString, Vec<u8>)>,
}

impl StateBuilder {
    /// The label and the metadata come back with the recovered buffer.
    pub fn item<T: Plain, S: Storage>(
        mut self,
        memory: &Memory<T, S>,
        label: &str,
        metadata: &[u8],
    ) -> Result<Self> {
        let (view, size) = (memory.storage.view(), memory.len * size_of::<T>());
        let slice = Handle::create(|out| unsafe {
            sys::gpumem_buffer_slice(view.handle(), view.offset, size, out)
        })?;
        self.items
            .push((slice, c_string(label)?, metadata.to_vec()));
        Ok(self)
    }

    /// Waits for the items' work, then gives them to the keeper in place of what had that name.
    /// `step` and `host_values` are recovered until an update has ended.
    pub fn keep(
        self,
        context: &Context,
        name: &str,
        step: u64,
        host_values: &[u8],
    ) -> Result<State> {
        let name = c_string(name)?;
        let items: Vec<_> = (self.items.iter())
            .map(|(slice, label, metadata)| sys::gpumem_state_item_t {
                buffer: slice.0,
                label: label.as_ptr(),
                metadata: metadata.as_ptr().cast(),
                metadata_size: metadata.len(),
                ..zeros()
            })
            .collect();
        let options = sized!(gpumem_state_options_t,
            step: step,
            host_values: host_values.as_ptr().cast(),
            host_values_size: host_values.len(),
        );
        let (context, first) = (context.handle(), items.as_ptr());
        Handle::create(|out| unsafe {
            sys::gpumem_state_keep(context, name.as_ptr(), first, items.len(), &options, out)
        })
        .map(State)
    }
}

options! {
    /// The settings of one update.
    UpdateOptions<'a> {
        /// Where the marks are queued.
        stream(&'a Stream): Option<&'a Stream>,
        /// The update also has work that gpumem cannot see on other streams.
        all_streams(bool): bool,
    }
}

/// Memory that the keeper holds under a name, and whose updates are marked. It stays kept when this
/// is dropped.
#[derive(Debug)]
pub struct State(Handle<sys::gpumem_state>);

impl State {
    /// A state starts with no items.
    pub fn builder() -> StateBuilder {
        StateBuilder::default()
    }

    /// What is kept under that name, once its last writer has died. Gives `Torn`.
    pub fn recover(context: &Context, name: &str) -> Result<Option<Self>> {
        Ok(recover_with(sys::gpumem_state_recover, context, name, None)?.map(Self))
    }

    /// The same with another timeout for that death than the usual one.
    pub fn recover_timeout(
        context: &Context,
        name: &str,
        timeout: Duration,
    ) -> Result<Option<Self>> {
        Ok(recover_with(sys::gpumem_state_recover, context, name, Some(timeout))?.map(Self))
    }

    fn info(&self) -> Result<sys::gpumem_state_info_t> {
        output(sized!(gpumem_state_info_t), |out| unsafe {
            sys::gpumem_state_get_info(self.0 .0, out)
        })
    }

    /// False with no keeper, or once this process has used the name again.
    pub fn is_kept(&self) -> Result<bool> {
        Ok(self.info()?.flags & sys::GPUMEM_STATE_IS_KEPT != 0)
    }

    /// As it was kept or recovered.
    pub fn step(&self) -> Result<u64> {
        Ok(self.info()?.step)
    }

    /// As they were kept or recovered.
    pub fn host_values(&self) -> Result<&[u8]> {
        let info = self.info()?;
        Ok(unsafe { std::slice::from_raw_parts(info.host_values.cast(), info.host_values_size) })
    }

    /// The number of a recovered state's items.
    pub fn buffer_count(&self) -> Result<usize> {
        Ok(self.info()?.buffer_count)
    }

    /// An item of a recovered state.
    pub fn buffer<T: Plain>(&self, index: usize) -> Result<DeviceBuffer<T>> {
        DeviceBuffer::own_received(Handle::create(|out| unsafe {
            sys::gpumem_state_get_buffer(self.0 .0, index, out)
        })?)
    }

    /// Marks the work that `work` queues as the update that leads to `step`. It returns the host
    /// values to be recovered with it. If it fails or panics, the state stays torn.
    pub fn update<Values: AsRef<[u8]>>(
        &mut self,
        step: u64,
        options: &UpdateOptions<'_>,
        work: impl FnOnce() -> Result<Values>,
    ) -> Result<()> {
        let (state, stream) = (self.0 .0, Stream::handle_or_default(options.stream));
        let raw = sized!(gpumem_update_options_t,
            flags: flag(options.all_streams, sys::GPUMEM_UPDATE_ALL_STREAMS),
        );
        check(unsafe { sys::gpumem_state_begin_update(state, &raw, stream) })?;
        let values = work()?;
        let values = values.as_ref();
        check(unsafe {
            sys::gpumem_state_end_update(state, step, values.as_ptr().cast(), values.len(), stream)
        })
    }

    /// Waits for the marks, and reports any fault.
    pub fn free(self) -> Result<()> {
        self.0.free()
    }
}

/// The keeper lets go of what has that name. An unknown name is no error.
pub fn discard(name: &str) -> Result<()> {
    let name = c_string(name)?;
    check(unsafe { sys::gpumem_state_discard(name.as_ptr()) })
}

/// One of the keeper's states.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeptInfo {
    pub name: String,
    /// `None` if this process does not see it.
    pub device: Option<i32>,
    /// Of the pages that it lies on.
    pub size: u64,
}

/// What the keeper has, in the order of the names.
pub fn list_kept() -> Result<Vec<KeptInfo>> {
    unsafe extern "C" fn visit(all: *mut c_void, kept: *const sys::gpumem_kept_info_t) {
        let kept = &*kept;
        (*all.cast::<Vec<KeptInfo>>()).push(KeptInfo {
            name: text(kept.name),
            device: (kept.device >= 0).then_some(kept.device),
            size: kept.size,
        });
    }
    let mut all = Vec::<KeptInfo>::new();
    check(unsafe { sys::gpumem_keeper_list(Some(visit), std::ptr::addr_of_mut!(all).cast()) })?;
    Ok(all)
}
