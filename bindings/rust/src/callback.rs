//! Closures as C callbacks. No panic leaves one.

use crate::error::{check, check_bare, Error, Result};
use crate::handle::{lock, text};
use crate::{sys, MemoryKind};
use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};
use std::ops::ControlFlow;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The panic hook has reported a panic by the time that it is caught here.
fn contain(action: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(action)) {
        // Dropping the payload can panic too.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    }
}

/// Hands `callback` to a C function that runs it once if it succeeds, and never if it fails.
pub(crate) fn once<F: FnOnce(Result<()>) + Send + 'static, R>(
    callback: F,
    submit: impl FnOnce(sys::gpumem_callback_t, *mut c_void) -> Result<R>,
) -> Result<R> {
    unsafe extern "C" fn run<F: FnOnce(Result<()>)>(
        data: *mut c_void,
        status: sys::gpumem_status_t,
    ) {
        contain(|| Box::from_raw(data.cast::<F>())(check_bare(status, "the work did not finish")));
    }
    let data = Box::into_raw(Box::new(callback));
    let result = submit(Some(run::<F>), data.cast());
    if result.is_err() {
        drop(unsafe { Box::from_raw(data) });
    }
    result
}

// A run can outlast its callback's removal. So C holds no pointer to these closures: each run looks
// its closure up, and shares it.
type FaultCallback = Arc<dyn Fn(i32, Error) + Send + Sync>;
type PressureCallback = Arc<dyn Fn(MemoryKind, u64) + Send + Sync>;
type WaitCallback = Arc<dyn Fn(Duration) -> ControlFlow<()> + Send + Sync>;
static WAIT: Mutex<Option<WaitCallback>> = Mutex::new(None);
static FAULT: Mutex<Option<FaultCallback>> = Mutex::new(None);
static PRESSURE: Mutex<BTreeMap<usize, PressureCallback>> = Mutex::new(BTreeMap::new());

/// Sets the process's one fault callback, which gets the device and its error.
pub fn set_fault_callback(callback: impl Fn(i32, Error) + Send + Sync + 'static) -> Result<()> {
    unsafe extern "C" fn run(
        _: *mut c_void,
        device: i32,
        status: sys::gpumem_status_t,
        message: *const c_char,
    ) {
        contain(|| {
            let callback = lock(&FAULT).clone();
            if let Some(callback) = callback {
                callback(device, Error::new(status, text(message)));
            }
        });
    }
    let _previous = lock(&FAULT).replace(Arc::new(callback));
    check(unsafe { sys::gpumem_fault_set_callback(Some(run), std::ptr::null_mut()) })
}

/// Removes the fault callback. A run that has begun goes on.
pub fn clear_fault_callback() {
    let _previous = lock(&FAULT).take();
}

/// Sets the process's one wait callback. It runs on the waiting thread, when a wait begins and
/// every 20 ms after that, and gets the time so far. `Break` fails the call with `Interrupted`, and
/// the work goes on.
pub fn set_wait_callback(
    callback: impl Fn(Duration) -> ControlFlow<()> + Send + Sync + 'static,
) -> Result<()> {
    unsafe extern "C" fn run(_: *mut c_void, waited_ns: u64) -> u32 {
        let mut answer = sys::GPUMEM_WAIT_UNWATCHED;
        contain(|| {
            let callback = lock(&WAIT).clone();
            if let Some(callback) = callback {
                answer = match callback(Duration::from_nanos(waited_ns)) {
                    ControlFlow::Continue(()) => sys::GPUMEM_WAIT_WATCHED,
                    ControlFlow::Break(()) => sys::GPUMEM_WAIT_INTERRUPT,
                };
            }
        });
        answer
    }
    let _previous = lock(&WAIT).replace(Arc::new(callback));
    check(unsafe { sys::gpumem_wait_set_callback(Some(run), std::ptr::null_mut()) })
}

/// Removes the wait callback. A run that has begun goes on.
pub fn clear_wait_callback() {
    let _previous = lock(&WAIT).take();
}

/// A pressure callback's place in the table, which it leaves when this is dropped.
#[derive(Debug)]
pub(crate) struct Pressure(usize);

impl Pressure {
    pub(crate) fn install(
        context: sys::gpumem_context_t,
        callback: PressureCallback,
    ) -> Result<Self> {
        unsafe extern "C" fn run(key: *mut c_void, kind: u32, size: u64) {
            contain(|| {
                let callback = lock(&PRESSURE).get(&(key as usize)).cloned();
                if let Some(callback) = callback {
                    callback(MemoryKind::from_raw(kind), size);
                }
            });
        }
        static NEXT_KEY: AtomicUsize = AtomicUsize::new(1);
        let entry = Self(NEXT_KEY.fetch_add(1, Ordering::Relaxed));
        lock(&PRESSURE).insert(entry.0, callback);
        check(unsafe {
            sys::gpumem_context_set_pressure_callback(context, Some(run), entry.0 as *mut c_void)
        })?;
        Ok(entry)
    }
}

impl Drop for Pressure {
    fn drop(&mut self) {
        let callback = lock(&PRESSURE).remove(&self.0);
        contain(|| drop(callback));
    }
}
