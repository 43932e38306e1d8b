//! The CPU's access to pinned and managed memory, and hints for the latter.

use crate::error::{check, Error, Result};
use crate::gate::HostPass;
use crate::handle::Handle;
use crate::memory::describe;
use crate::{
    callback, device_attribute, device_count, sys, Buffer, Context, Kind, Managed, Memory,
    MemoryKind, Pinned, PinnedBuffer, Plain, SliceMut, Storage, StorageMut, Stream,
};
use std::mem::align_of;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// A kind of memory that the CPU can reach.
pub trait HostKind: Kind {}
impl HostKind for Pinned {}
impl HostKind for Managed {}

/// A buffer's elements as a host slice. While it lives, the GPU has no work on them.
///
/// ```compile_fail,E0499
/// fn race(pinned: &mut gpumem::PinnedBuffer<u8>, stream: &gpumem::Stream) -> gpumem::Result<u8> {
///     let host = pinned.host()?;
///     pinned.fill_async(1, stream)?;
///     Ok(host[0])
/// }
/// ```
/// ```compile_fail,E0502
/// use gpumem::{DeviceBuffer, PinnedBuffer, Result, Stream};
/// fn race(from: &mut PinnedBuffer<u8>, to: &mut DeviceBuffer<u8>, stream: &Stream) -> Result<()> {
///     let mut host = from.host()?;
///     to.copy_from_device_async(&*from, stream)?;
///     host[0] = 1;
///     Ok(())
/// }
/// ```
/// A reference cannot outlive it, so forgetting it gains nothing:
/// ```compile_fail,E0505
/// fn keep(pinned: &mut gpumem::PinnedBuffer<u8>) -> gpumem::Result<u8> {
///     let host = pinned.host()?;
///     let first = &host[0];
///     std::mem::forget(host);
///     Ok(*first)
/// }
/// ```
/// ```compile_fail,E0599
/// fn touch(device: &mut gpumem::DeviceBuffer<u8>) { let _ = device.host(); }
/// ```
pub struct HostSlice<'a, T> {
    // Not a reference, which would have to stay valid after the pass has been given up.
    elements: NonNull<[T]>,
    borrow: std::marker::PhantomData<&'a mut [T]>,
    _pass: Option<HostPass<'a>>,
}

// SAFETY: it stands for a `&mut [T]`, and any thread may give up the pass.
unsafe impl<T: Send> Send for HostSlice<'_, T> {}
unsafe impl<T: Sync> Sync for HostSlice<'_, T> {}

impl<T> Deref for HostSlice<'_, T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        unsafe { self.elements.as_ref() }
    }
}

impl<T> DerefMut for HostSlice<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        unsafe { self.elements.as_mut() }
    }
}

impl<T: std::fmt::Debug> std::fmt::Debug for HostSlice<'_, T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.deref().fmt(formatter)
    }
}

/// Without it, the CPU crashes on any managed memory while any kernel runs, which no borrow prevents.
fn require_concurrent_access() -> Result<()> {
    const CONCURRENT_MANAGED_ACCESS: i32 = 89;
    for device in 0..device_count()? {
        if device_attribute(device, CONCURRENT_MANAGED_ACCESS)? == 0 {
            let message = format!("device {device} lacks concurrent managed access: use to_vec");
            return Err(Error::new(sys::GPUMEM_ERROR_UNSUPPORTED, message));
        }
    }
    Ok(())
}

impl<T: Plain, K: HostKind> Buffer<T, K> {
    /// Waits for the buffer's work, then lends its elements to the CPU.
    ///
    /// Managed memory gives `Unsupported` if a device lacks concurrent managed access. Copy it with
    /// [`to_vec`](Self::to_vec) there.
    pub fn host(&mut self) -> Result<HostSlice<'_, T>> {
        self.lend_to_host(K::KIND)
    }
}

impl<T: Plain> SliceMut<'_, T> {
    /// As [`Buffer::host`], for a part of a pinned or managed buffer. It waits only for the work on
    /// these bytes, and the GPU can go on using the other parts. A part of any other memory gives
    /// `InvalidArgument`.
    ///
    /// ```compile_fail,E0499
    /// fn race(frame: &mut gpumem::SliceMut<u8>, stream: &gpumem::Stream) -> gpumem::Result<u8> {
    ///     let host = frame.host()?;
    ///     frame.fill_async(1, stream)?;
    ///     Ok(host[0])
    /// }
    /// ```
    pub fn host(&mut self) -> Result<HostSlice<'_, T>> {
        let info = describe(self.storage.view().handle())?;
        let kind = MemoryKind::from_raw(info.kind);
        // Another library's memory may have other users, whom no borrow here excludes.
        let is_ours = matches!(
            info.ownership,
            sys::GPUMEM_OWNERSHIP_POOL | sys::GPUMEM_OWNERSHIP_REGISTERED
        );
        if kind == MemoryKind::Device || !is_ours {
            let message = "only a part of a PinnedBuffer or a ManagedBuffer can be lent to the CPU";
            return Err(Error::new(sys::GPUMEM_ERROR_INVALID_ARGUMENT, message));
        }
        self.lend_to_host(kind)
    }
}

impl<T: Plain, S: StorageMut> Memory<T, S> {
    fn lend_to_host(&mut self, kind: MemoryKind) -> Result<HostSlice<'_, T>> {
        if kind == MemoryKind::Managed {
            require_concurrent_access()?;
        }
        // The pass comes first, so that no replay slips in after the wait.
        let pass = self.storage.view().gate().map(|gate| gate.admit_host());
        let first = NonNull::new(self.address()?).unwrap_or(NonNull::dangling());
        // A cast cannot know the address, and a registered vector has only its own alignment.
        if first.as_ptr() as usize % align_of::<T>() != 0 {
            let message = format!("{first:p} is not aligned to {} bytes", align_of::<T>());
            return Err(Error::new(sys::GPUMEM_ERROR_INVALID_ARGUMENT, message));
        }
        Ok(HostSlice {
            elements: NonNull::slice_from_raw_parts(first, self.len),
            borrow: std::marker::PhantomData,
            _pass: pass,
        })
    }
}

impl<T: Plain> PinnedBuffer<T> {
    /// Pins a vector where it lies. It is dropped once the buffer is gone and its work has ended.
    pub fn register(context: &Context, mut values: Vec<T>) -> Result<Self> {
        let (address, len, size) = (
            values.as_mut_ptr(),
            values.len(),
            std::mem::size_of_val(&values[..]),
        );
        if size == 0 {
            return Self::zeroed(context, len);
        }
        let handle = callback::once(
            move |_| drop(values),
            |release, data| {
                Handle::create(|out| unsafe {
                    sys::gpumem_buffer_register(
                        context.handle(),
                        address.cast(),
                        size,
                        std::ptr::null(),
                        release,
                        data,
                        out,
                    )
                })
            },
        )?;
        Ok(Self::own(handle, len))
    }
}

/// Where managed memory can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    Host,
    Device(i32),
}

impl Location {
    fn raw(self) -> i32 {
        match self {
            Self::Host => sys::GPUMEM_LOCATION_HOST,
            // Another bad ordinal, as the library would take this one for the host.
            Self::Device(sys::GPUMEM_LOCATION_HOST) => i32::MIN,
            Self::Device(ordinal) => ordinal,
        }
    }
}

/// How managed memory will be used. Advice adds up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// Withdraws all advice.
    None,
    ReadMostly,
    PreferredLocation(Location),
    AccessedBy(Location),
}

impl<T: Plain, S: Storage> Memory<T, S> {
    /// Queues the migration of managed memory.
    pub fn prefetch(&self, location: Location, stream: &Stream) -> Result<()> {
        self.with_handle(|handle| {
            check(unsafe { sys::gpumem_buffer_prefetch(handle, location.raw(), stream.handle()) })
        })
    }

    /// Advises the driver on managed memory.
    pub fn advise(&self, advice: Advice) -> Result<()> {
        let (advice, location) = match advice {
            Advice::None => (sys::GPUMEM_ADVICE_NONE, 0),
            Advice::ReadMostly => (sys::GPUMEM_ADVICE_READ_MOSTLY, 0),
            Advice::PreferredLocation(location) => {
                (sys::GPUMEM_ADVICE_PREFERRED_LOCATION, location.raw())
            }
            Advice::AccessedBy(location) => (sys::GPUMEM_ADVICE_ACCESSED_BY, location.raw()),
        };
        self.with_handle(|handle| {
            check(unsafe { sys::gpumem_buffer_advise(handle, advice, location) })
        })
    }
}
