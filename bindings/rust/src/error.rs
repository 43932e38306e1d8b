//! Errors, and the ones that had no caller to go to.

use crate::handle::{sized, text};
use crate::sys;
use std::fmt;

/// The result of every call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! kinds {
    ($($kind:ident = $status:ident,)*) => {
        /// What went wrong: one kind for each `GPUMEM_ERROR_*` status.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $(#[doc = concat!("`", stringify!($status), "`")] $kind,)*
            /// A status of a newer library.
            Unknown,
        }

        impl Error {
            /// What went wrong.
            pub fn kind(&self) -> ErrorKind {
                match self.status {
                    $(sys::$status => ErrorKind::$kind,)*
                    _ => ErrorKind::Unknown,
                }
            }
        }
    };
}

kinds! {
    InvalidArgument = GPUMEM_ERROR_INVALID_ARGUMENT,
    InvalidHandle = GPUMEM_ERROR_INVALID_HANDLE,
    OutOfDeviceMemory = GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY,
    OutOfHostMemory = GPUMEM_ERROR_OUT_OF_HOST_MEMORY,
    Unsupported = GPUMEM_ERROR_UNSUPPORTED,
    NoDriver = GPUMEM_ERROR_NO_DRIVER,
    UnusableDriver = GPUMEM_ERROR_UNUSABLE_DRIVER,
    NoDevice = GPUMEM_ERROR_NO_DEVICE,
    Forked = GPUMEM_ERROR_FORKED,
    Exiting = GPUMEM_ERROR_EXITING,
    ContextLost = GPUMEM_ERROR_CONTEXT_LOST,
    DeviceFault = GPUMEM_ERROR_DEVICE_FAULT,
    Timeout = GPUMEM_ERROR_TIMEOUT,
    OutOfRange = GPUMEM_ERROR_OUT_OF_RANGE,
    SizeMismatch = GPUMEM_ERROR_SIZE_MISMATCH,
    ReadOnly = GPUMEM_ERROR_READ_ONLY,
    InvalidState = GPUMEM_ERROR_INVALID_STATE,
    InvalidModule = GPUMEM_ERROR_INVALID_MODULE,
    NotFound = GPUMEM_ERROR_NOT_FOUND,
    Io = GPUMEM_ERROR_IO,
    Driver = GPUMEM_ERROR_DRIVER,
    Internal = GPUMEM_ERROR_INTERNAL,
    VersionMismatch = GPUMEM_ERROR_VERSION_MISMATCH,
    HelperFailed = GPUMEM_ERROR_HELPER_FAILED,
    OutOfBoundsWrite = GPUMEM_ERROR_OUT_OF_BOUNDS_WRITE,
    Interrupted = GPUMEM_ERROR_INTERRUPTED,
    Disconnected = GPUMEM_ERROR_DISCONNECTED,
    InvalidMessage = GPUMEM_ERROR_INVALID_MESSAGE,
    Torn = GPUMEM_ERROR_TORN,
}

/// A failed call, with the library's message.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    status: sys::gpumem_status_t,
    driver_code: i32,
    flags: u32,
    message: String,
}

impl Error {
    pub(crate) fn new(status: sys::gpumem_status_t, message: impl Into<String>) -> Self {
        Self {
            status,
            driver_code: 0,
            flags: 0,
            message: message.into(),
        }
    }

    fn detailed(info: &sys::gpumem_error_info_t, message: String) -> Self {
        Self {
            status: info.status,
            driver_code: info.driver_code,
            flags: info.flags,
            message,
        }
    }

    /// The cause in words.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The `CUresult` behind it.
    pub fn driver_code(&self) -> Option<i32> {
        (self.driver_code != 0).then_some(self.driver_code)
    }

    /// Whether no retry can succeed, so that existing objects can only be freed.
    pub fn is_fatal(&self) -> bool {
        unsafe { sys::gpumem_status_is_fatal(self.status) != 0 }
    }

    /// Whether the cause is earlier work, and not the call that reported it.
    pub fn is_asynchronous(&self) -> bool {
        self.flags & sys::GPUMEM_DETAIL_ASYNCHRONOUS != 0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = unsafe { text(sys::gpumem_status_name(self.status)) };
        write!(formatter, "{name}: {}", self.message)
    }
}

// `main` and `unwrap` print this form, so it is the readable one too.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}

/// Must directly follow the call, on its thread.
pub(crate) fn check(status: sys::gpumem_status_t) -> Result<()> {
    if status == sys::GPUMEM_SUCCESS {
        return Ok(());
    }
    let mut info = sized!(gpumem_error_info_t);
    unsafe { sys::gpumem_last_error_get(&mut info) };
    info.status = status;
    Err(Error::detailed(&info, unsafe {
        text(sys::gpumem_last_error_message())
    }))
}

/// For a status that does not come with the thread's last error.
pub(crate) fn check_bare(status: sys::gpumem_status_t, message: &str) -> Result<()> {
    match status {
        sys::GPUMEM_SUCCESS => Ok(()),
        _ => Err(Error::new(status, message)),
    }
}

pub(crate) fn overflow() -> Error {
    Error::new(
        sys::GPUMEM_ERROR_OUT_OF_RANGE,
        "the size in bytes overflows",
    )
}

pub(crate) fn same_length(destination: usize, source: usize) -> Result<()> {
    if destination == source {
        return Ok(());
    }
    let message = format!("the destination has {destination} elements and the source has {source}");
    Err(Error::new(sys::GPUMEM_ERROR_SIZE_MISMATCH, message))
}

fn stored(
    get: impl FnOnce(usize, *mut std::ffi::c_char, &mut sys::gpumem_error_info_t) -> i32,
) -> Result<Option<Error>> {
    // A deferred error is given only once, so its size cannot be asked for first.
    let mut message = vec![0; 64 << 10];
    let mut info = sized!(gpumem_error_info_t);
    check(get(message.len(), message.as_mut_ptr(), &mut info))?;
    let is_error = info.status != sys::GPUMEM_SUCCESS;
    Ok(is_error.then(|| Error::detailed(&info, unsafe { text(message.as_ptr()) })))
}

/// The first fatal error seen on a device. It stays after every object is dropped.
pub fn fault(device: i32) -> Result<Option<Error>> {
    stored(|capacity, message, info| unsafe {
        sys::gpumem_fault_get(device, message, capacity, info)
    })
}

/// Takes the oldest error that had no caller to go to, such as one from a `Drop`.
pub fn take_deferred_error() -> Result<Option<Error>> {
    stored(|capacity, message, info| unsafe {
        sys::gpumem_deferred_error_take(message, capacity, info)
    })
}
