//! Memory that passes between processes.

use crate::error::{check, Error, Result};
use crate::handle::{flag, nanoseconds, output, sized, Handle};
use crate::memory::size_of_buffer;
use crate::options::options;
use crate::{sys, Context, DeviceBuffer, Memory, Plain, Storage};
use std::mem::size_of;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

options! {
    /// The settings of one send.
    SendOptions<'a> {
        /// The receiver's writes then give `ReadOnly`.
        read_only(bool): bool,
        /// For the whole call. By default there is none.
        timeout(Duration): Option<Duration>,
        /// Up to 64 KiB of the caller's own bytes, which come along.
        metadata(&'a [u8]): &'a [u8],
    }
}

options! {
    /// The settings of one fetch.
    FetchOptions {
        /// The buffer's free follows all the work that is on the device by then.
        device_ordered(bool): bool,
        /// By default there is none.
        timeout(Duration): Option<Duration>,
    }
}

impl SendOptions<'_> {
    pub(crate) fn raw(&self) -> sys::gpumem_send_options_t {
        sized!(gpumem_send_options_t,
            flags: sys::GPUMEM_SHARE_TIMEOUT_IS_SET
                | flag(self.read_only, sys::GPUMEM_SHARE_READ_ONLY),
            timeout_ns: nanoseconds(self.timeout.unwrap_or(Duration::MAX)),
            metadata: self.metadata.as_ptr().cast(),
            metadata_size: self.metadata.len(),
        )
    }
}

impl<T: Plain, S: Storage> Memory<T, S> {
    /// Waits for the work on this device memory, then gives it to the process at the other end of
    /// a Unix socket. Later work is not ordered between the two.
    pub fn send(&self, socket: impl AsFd) -> Result<()> {
        self.send_with(socket, &SendOptions::default())
    }

    /// The same with options.
    pub fn send_with(&self, socket: impl AsFd, options: &SendOptions<'_>) -> Result<()> {
        let socket = socket.as_fd().as_raw_fd();
        self.with_handle(|handle| {
            check(unsafe { sys::gpumem_buffer_send(handle, socket, &options.raw()) })
        })
    }

    /// What came with a received buffer. Any other has none.
    pub fn metadata(&self) -> Result<Vec<u8>> {
        let copy_to = |bytes: &mut [u8]| {
            let (handle, first) = (self.storage.view().handle(), bytes.as_mut_ptr().cast());
            output(0, |size| unsafe {
                sys::gpumem_buffer_get_metadata(handle, first, bytes.len(), size)
            })
        };
        let mut bytes = vec![0; copy_to(&mut [])?];
        copy_to(&mut bytes).map(|_| bytes)
    }
}

impl<T: Plain> DeviceBuffer<T> {
    /// Waits for the next buffer on a Unix socket. It cannot be resized. One that does not hold
    /// whole elements is dropped, with `SizeMismatch`.
    pub fn receive(context: &Context, socket: impl AsFd) -> Result<Self> {
        Self::receive_timeout(context, socket, Duration::MAX)
    }

    /// The same, or gives `Timeout`.
    pub fn receive_timeout(
        context: &Context,
        socket: impl AsFd,
        timeout: Duration,
    ) -> Result<Self> {
        let options = sized!(gpumem_receive_options_t,
            flags: sys::GPUMEM_SHARE_TIMEOUT_IS_SET,
            timeout_ns: nanoseconds(timeout),
        );
        let socket = socket.as_fd().as_raw_fd();
        let handle = Handle::create(|out| unsafe {
            sys::gpumem_buffer_receive(context.handle(), socket, &options, out)
        })?;
        Self::own_received(handle)
    }

    /// As [`DeviceBuffer::receive`], for the memory that a ticket from [`crate::pointer::offer`]
    /// names.
    pub fn fetch(context: &Context, ticket: &[u8], options: &FetchOptions) -> Result<Self> {
        let options = sized!(gpumem_receive_options_t,
            flags: sys::GPUMEM_SHARE_TIMEOUT_IS_SET
                | flag(options.device_ordered, sys::GPUMEM_SHARE_DEVICE_ORDERED),
            timeout_ns: nanoseconds(options.timeout.unwrap_or(Duration::MAX)),
        );
        let (first, size) = (ticket.as_ptr().cast(), ticket.len());
        Self::own_received(Handle::create(|out| unsafe {
            sys::gpumem_buffer_fetch(context.handle(), first, size, &options, out)
        })?)
    }

    pub(crate) fn own_received(handle: Handle<sys::gpumem_buffer>) -> Result<Self> {
        let (size, element) = (size_of_buffer(&handle)?, size_of::<T>());
        let len = size.checked_div(element).unwrap_or(0);
        if len * element != size {
            let message = format!("{size} bytes are not whole elements of {element}");
            return Err(Error::new(sys::GPUMEM_ERROR_SIZE_MISMATCH, message));
        }
        Ok(Self::own(handle, len))
    }

    /// Sends it, and gives a buffer of the same memory that takes turns with the receiver's. The
    /// receiver has the first turn. Dropping either of the two ends the pair.
    pub fn send_paired(&mut self, socket: impl AsFd, options: &SendOptions<'_>) -> Result<Self> {
        let socket = socket.as_fd().as_raw_fd();
        let handle = Handle::create(|out| unsafe {
            sys::gpumem_buffer_send_paired(self.storage.0.handle.0, socket, &options.raw(), out)
        })?;
        Ok(Self::own(handle, self.len))
    }

    /// Waits for a paired buffer's work, then passes the turn.
    pub fn hand_over(&mut self) -> Result<()> {
        check(unsafe { sys::gpumem_buffer_hand_over(self.storage.0.handle.0) })
    }

    /// The same without waiting: a background thread passes the turn once the work has ended.
    pub fn hand_over_async(&mut self) -> Result<()> {
        check(unsafe { sys::gpumem_buffer_hand_over_async(self.storage.0.handle.0) })
    }

    /// Waits until this side has the turn, or gives `Disconnected`.
    pub fn take_over(&mut self) -> Result<()> {
        self.take_over_timeout(Duration::MAX)
    }

    /// The same, or gives `Timeout`.
    pub fn take_over_timeout(&mut self, timeout: Duration) -> Result<()> {
        check(unsafe {
            sys::gpumem_buffer_take_over(self.storage.0.handle.0, nanoseconds(timeout))
        })
    }
}
