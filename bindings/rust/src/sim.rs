//! Controls for the simulator that `GPUMEM_DRIVER=sim` selects. `gpumem_sim.h` is the reference.

use crate::error::{Error, Result};
use crate::handle::c_string;
use crate::options::options;
use crate::sys;
use std::ffi::{c_char, c_int, c_void, CString};
use std::ptr::null;

#[link(name = "dl")]
extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}
const RTLD_NOW: c_int = 2;

options! {
    /// The simulator's settings. Zero means the default.
    Options {
        /// Default: `GPUMEM_SIM_DEVICES`, or 1.
        device_count(u32): u32,
        /// Default: `GPUMEM_SIM_BYTES`, or 80 GiB.
        device_bytes(u64): u64,
        /// Not 0: run work in a random legal order.
        seed(u64): u64,
        /// The most that one reservation may take.
        address_space_bytes(u64): u64,
    }
}

#[repr(C)]
struct RawOptions {
    struct_size: u32,
    device_count: u32,
    device_bytes: u64,
    seed: u64,
    address_space_bytes: u64,
}

/// What is live in the simulator, and how often it has been waited for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Counts {
    struct_size: u32,
    reserved: u32,
    pub contexts: u64,
    pub streams: u64,
    pub events: u64,
    pub modules: u64,
    pub allocations: u64,
    pub pages: u64,
    pub mappings: u64,
    pub reservations: u64,
    pub device_bytes: u64,
    pub pinned_bytes: u64,
    pub queued: u64,
    pub host_waits: u64,
    pub device_waits: u64,
    pub contexts_made: u64,
    pub graphs: u64,
}

/// The simulator that this process uses as its driver.
#[derive(Clone, Copy, Debug)]
pub struct Simulator(*mut c_void);

// SAFETY: the library is never closed, and any thread may call its controls.
unsafe impl Send for Simulator {}
unsafe impl Sync for Simulator {}

macro_rules! call {
    ($simulator:expr, $name:literal($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let symbol = $simulator.symbol($name)?;
        unsafe { std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> $result>(symbol)($($argument),*) }
    }};
}

fn accepted(result: i32) -> Result<()> {
    match result {
        0 => Ok(()),
        _ => Err(Error::new(
            sys::GPUMEM_ERROR_INVALID_ARGUMENT,
            "the simulator refused an argument",
        )),
    }
}

fn name_or_all(name: &Option<CString>) -> *const c_char {
    name.as_ref().map_or(null(), |name| name.as_ptr())
}

impl Simulator {
    /// Opens the driver, and gives `None` if it is a real one.
    pub fn find() -> Result<Option<Self>> {
        let path = c_string(crate::driver_info()?.path)?;
        let library = Self(unsafe { dlopen(path.as_ptr(), RTLD_NOW) });
        Ok((!library.0.is_null() && library.symbol("gpumem_sim_reset").is_ok()).then_some(library))
    }

    fn symbol(&self, name: &str) -> Result<*mut c_void> {
        let symbol = unsafe { dlsym(self.0, c_string(name)?.as_ptr()) };
        if symbol.is_null() {
            return Err(Error::new(
                sys::GPUMEM_ERROR_UNSUPPORTED,
                format!("the driver has no {name}"),
            ));
        }
        Ok(symbol)
    }

    /// Starts afresh. Objects that still exist report a lost context.
    ///
    /// # Safety
    /// This unmaps all memory, so no thread may be in a call or hold a `HostSlice`.
    pub unsafe fn reset(&self, options: &Options) -> Result<()> {
        let Options {
            device_count,
            device_bytes,
            seed,
            address_space_bytes,
        } = *options;
        let struct_size = std::mem::size_of::<RawOptions>() as u32;
        let options = RawOptions {
            struct_size,
            device_count,
            device_bytes,
            seed,
            address_space_bytes,
        };
        accepted(call!(self, "gpumem_sim_reset"(&options => *const RawOptions) -> i32))
    }

    /// Faults a device now, with a sticky `CUresult`, or with 0 for an illegal address.
    pub fn inject_fault(&self, device: i32, driver_code: i32) -> Result<()> {
        accepted(call!(self, "gpumem_sim_inject_fault"(device => i32, driver_code => i32) -> i32))
    }

    /// Makes the nth call from now of an entry point, or of any, fail. An `nth` of 0 cancels that.
    pub fn fail_call(
        &self,
        entry_point: Option<&str>,
        nth: u64,
        driver_code: i32,
        repeat: bool,
    ) -> Result<()> {
        // A wait that did nothing and reported success would expose memory that is in use.
        if driver_code == 0 && nth != 0 {
            return accepted(-1);
        }
        let name = entry_point.map(c_string).transpose()?;
        accepted(call!(self, "gpumem_sim_fail_call"(
            name_or_all(&name) => *const c_char, nth => u64, driver_code => i32, repeat.into() => i32
        ) -> i32))
    }

    /// Changes a `CUdevice_attribute` until the next reset.
    pub fn set_attribute(&self, device: i32, attribute: i32, value: i32) -> Result<()> {
        accepted(
            call!(self, "gpumem_sim_set_attribute"(device => i32, attribute => i32, value => i32) -> i32),
        )
    }

    /// Cuts or restores the peer path between two devices.
    pub fn set_peer_path(&self, device: i32, peer: i32, exists: bool) -> Result<()> {
        accepted(
            call!(self, "gpumem_sim_set_peer_path"(device => i32, peer => i32, exists.into() => i32) -> i32),
        )
    }

    /// Starts a device's queued work, and does not wait for it.
    pub fn start_work(&self, device: i32) -> Result<()> {
        accepted(call!(self, "gpumem_sim_start_work"(device => i32) -> i32))
    }

    /// The calls of an entry point, or of all, since the last reset.
    pub fn call_count(&self, entry_point: Option<&str>) -> Result<u64> {
        let name = entry_point.map(c_string).transpose()?;
        Ok(call!(self, "gpumem_sim_call_count"(name_or_all(&name) => *const c_char) -> u64))
    }

    /// The counts of one device, or of all.
    pub fn counts(&self, device: Option<i32>) -> Result<Counts> {
        let mut counts = Counts {
            struct_size: std::mem::size_of::<Counts>() as u32,
            ..Counts::default()
        };
        accepted(
            call!(self, "gpumem_sim_get_counts"(device.unwrap_or(-1) => i32, &mut counts => *mut Counts) -> i32),
        )?;
        Ok(counts)
    }
}
