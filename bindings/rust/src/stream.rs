//! Streams, events and graphs.

use crate::error::{check, Result};
use crate::gate::Gate;
use crate::handle::{c_string, flag, label_pointer, lock, nanoseconds, output, sized, Handle};
use crate::options::options;
use crate::{callback, sys, Context};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

options! {
    /// The settings of a new stream.
    StreamOptions<'a> {
        /// Synchronise with CUDA's legacy default stream.
        blocking(bool): bool,
        /// Lower is more urgent.
        priority(i32): i32,
        /// A name for messages.
        label(&'a str): &'a str,
    }
}

/// A queue of work. Work on the same bytes is ordered across streams too.
#[derive(Debug)]
pub struct Stream {
    handle: Handle<sys::gpumem_stream>,
    /// During a capture, the gates of the memory that it uses.
    captured: Mutex<Option<Vec<Arc<Gate>>>>,
    /// Raised under that lock, before a capture begins.
    captures_begun: AtomicU64,
}

impl Stream {
    fn create(make: impl FnOnce(&mut sys::gpumem_stream_t) -> i32) -> Result<Self> {
        Ok(Self {
            handle: Handle::create(make)?,
            captured: Mutex::default(),
            captures_begun: AtomicU64::new(0),
        })
    }

    /// A non-blocking stream.
    pub fn new(context: &Context) -> Result<Self> {
        Self::with_options(context, &StreamOptions::default())
    }

    /// A stream with other settings.
    pub fn with_options(context: &Context, options: &StreamOptions<'_>) -> Result<Self> {
        let label = c_string(options.label)?;
        let options = sized!(gpumem_stream_options_t,
            flags: flag(options.blocking, sys::GPUMEM_STREAM_BLOCKING),
            priority: options.priority,
            label: label_pointer(&label),
        );
        Self::create(|out| unsafe { sys::gpumem_stream_create(context.handle(), &options, out) })
    }

    /// Wraps another library's `CUstream`, and never destroys it.
    ///
    /// # Safety
    /// It must outlive the result. While it is captured, work must reach it through one `Stream`.
    pub unsafe fn borrow_raw(context: &Context, raw: *mut c_void) -> Result<Self> {
        Self::create(|out| sys::gpumem_stream_borrow(context.handle(), raw, out))
    }

    /// The C handle, which stays this object's.
    pub fn handle(&self) -> sys::gpumem_stream_t {
        self.handle.0
    }

    pub(crate) fn handle_or_default(stream: Option<&Self>) -> sys::gpumem_stream_t {
        stream.map_or(null_mut(), Self::handle)
    }

    /// All work that names a buffer is queued through here, so that a capture learns of its gate.
    pub(crate) fn queue<'a>(
        &self,
        gates: impl IntoIterator<Item = Option<&'a Arc<Gate>>>,
        call: impl FnOnce(sys::gpumem_stream_t) -> sys::gpumem_status_t,
    ) -> Result<()> {
        let mut gates = gates.into_iter().flatten().peekable();
        // Held over the call, so that no capture begins or ends in between.
        let mut captured = gates.peek().map(|_| lock(&self.captured));
        if let Some(Some(captured)) = captured.as_deref_mut() {
            captured.extend(gates.cloned());
        }
        check(call(self.handle()))
    }

    /// Whether all that `work` queues here is sure to run. Any thread can begin or end a capture
    /// meanwhile, and memory whose first write was only recorded would stay uninitialised.
    pub(crate) fn runs_uncaptured(&self, work: impl FnOnce() -> Result<()>) -> Result<bool> {
        let begun = self.captures_begun.load(Ordering::SeqCst);
        let was_capturing = self.is_capturing();
        work()?;
        Ok(!was_capturing && self.captures_begun.load(Ordering::SeqCst) == begun)
    }

    fn info(&self) -> Result<sys::gpumem_stream_info_t> {
        output(sized!(gpumem_stream_info_t), |out| unsafe {
            sys::gpumem_stream_get_info(self.handle(), out)
        })
    }

    /// The priority, as the device clamped it.
    pub fn priority(&self) -> Result<i32> {
        Ok(self.info()?.priority)
    }

    /// The `CUstream`. Work queued on it directly is not tracked.
    pub fn raw(&self) -> Result<*mut c_void> {
        Ok(self.info()?.raw)
    }

    /// Waits for the stream's work and callbacks.
    pub fn wait(&self) -> Result<()> {
        self.wait_timeout(Duration::MAX)
    }

    /// The same, or gives `Timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        check(unsafe { sys::gpumem_stream_wait(self.handle(), nanoseconds(timeout)) })
    }

    /// Later work starts after the event's latest record.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        check(unsafe { sys::gpumem_stream_wait_event(self.handle(), event.handle()) })
    }

    /// Runs `callback` on gpumem's callback thread once the work so far has ended. A panic in it
    /// goes to the panic hook and no further.
    ///
    /// ```compile_fail,E0373
    /// fn tell(stream: &gpumem::Stream) {
    ///     let local = 1;
    ///     let _ = stream.add_callback(|_| println!("{local}"));
    /// }
    /// ```
    pub fn add_callback(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        callback::once(callback, |run, data| {
            check(unsafe { sys::gpumem_stream_add_callback(self.handle(), run, data) })
        })
    }

    /// From now on the stream's work is recorded, not run.
    pub fn begin_capture(&self) -> Result<()> {
        let mut captured = lock(&self.captured);
        self.captures_begun.fetch_add(1, Ordering::SeqCst);
        check(unsafe { sys::gpumem_stream_begin_capture(self.handle()) })?;
        *captured = Some(Vec::new());
        Ok(())
    }

    /// Whether a capture has begun and not ended.
    pub fn is_capturing(&self) -> bool {
        lock(&self.captured).is_some()
    }

    /// Ends the capture, even if it fails.
    pub fn end_capture(&self) -> Result<Graph> {
        let mut captured = lock(&self.captured);
        let mut gates = captured.take().unwrap_or_default();
        gates.sort_unstable_by_key(Arc::as_ptr);
        gates.dedup_by_key(|gate| Arc::as_ptr(gate));
        let handle =
            Handle::create(|out| unsafe { sys::gpumem_stream_end_capture(self.handle(), out) })?;
        Ok(Graph { handle, gates })
    }

    /// Waits for the stream, and reports any fault.
    pub fn free(self) -> Result<()> {
        self.handle.free()
    }
}

impl Context {
    /// The context's default stream, which cannot be captured.
    pub fn default_stream(&self) -> Result<Stream> {
        Stream::create(|out| unsafe { sys::gpumem_context_get_default_stream(self.handle(), out) })
    }
}

/// Captured work. It keeps its buffers and modules alive.
#[derive(Debug)]
pub struct Graph {
    handle: Handle<sys::gpumem_graph>,
    gates: Vec<Arc<Gate>>,
}

impl Graph {
    /// Queues a replay. Gives `InvalidState` while the host uses one of the graph's pinned, managed
    /// or foreign buffers, through a [`HostSlice`](crate::HostSlice) or a blocking copy, or
    /// gathers from one of its heaps.
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        let _passes = self
            .gates
            .iter()
            .map(|gate| gate.admit_replay())
            .collect::<Result<Vec<_>>>()?;
        check(unsafe { sys::gpumem_graph_launch(self.handle.0, stream.handle()) })
    }

    /// Waits for the replays, and reports any fault.
    pub fn free(self) -> Result<()> {
        self.handle.free()
    }
}

/// A point in a stream, for timing and for meeting other libraries' work. Buffers need none.
#[derive(Debug)]
pub struct Event(Handle<sys::gpumem_event>);

impl Event {
    fn create(context: &Context, flags: u32) -> Result<Self> {
        let options = sized!(gpumem_event_options_t, flags: flags);
        Handle::create(|out| unsafe { sys::gpumem_event_create(context.handle(), &options, out) })
            .map(Self)
    }

    /// An event that keeps no time.
    pub fn new(context: &Context) -> Result<Self> {
        Self::create(context, 0)
    }

    /// An event for [`elapsed_seconds`](Self::elapsed_seconds).
    pub fn with_timing(context: &Context) -> Result<Self> {
        Self::create(context, sys::GPUMEM_EVENT_TIMING)
    }

    /// Wraps another library's `CUevent`, and never destroys it.
    ///
    /// # Safety
    /// It must outlive the result.
    pub unsafe fn borrow_raw(context: &Context, raw: *mut c_void) -> Result<Self> {
        Handle::create(|out| sys::gpumem_event_borrow(context.handle(), raw, out)).map(Self)
    }

    /// The C handle, which stays this object's.
    pub fn handle(&self) -> sys::gpumem_event_t {
        self.0 .0
    }

    /// The `CUevent`.
    pub fn raw(&self) -> Result<*mut c_void> {
        let info = output(sized!(gpumem_event_info_t), |out| unsafe {
            sys::gpumem_event_get_info(self.handle(), out)
        })?;
        Ok(info.raw)
    }

    /// The event now stands for the stream's work so far.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        check(unsafe { sys::gpumem_event_record(self.handle(), stream.handle()) })
    }

    /// Whether that work has ended.
    pub fn is_done(&self) -> Result<bool> {
        Ok(output(0, |out| unsafe {
            sys::gpumem_event_query(self.handle(), out)
        })? != 0)
    }

    /// Waits for that work.
    pub fn wait(&self) -> Result<()> {
        self.wait_timeout(Duration::MAX)
    }

    /// The same, or gives `Timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        check(unsafe { sys::gpumem_event_wait(self.handle(), nanoseconds(timeout)) })
    }

    /// The time from `start` to this event, which is negative if this came first. Waits for both.
    pub fn elapsed_seconds(&self, start: &Event) -> Result<f64> {
        output(0.0, |out| unsafe {
            sys::gpumem_event_get_elapsed(start.handle(), self.handle(), out)
        })
    }

    /// Waits for the event, and reports any fault.
    pub fn free(self) -> Result<()> {
        self.0.free()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_that_overlaps_work_in_any_way_is_noticed() -> Result<()> {
        let stream = Stream::new(&Context::new()?)?;
        let begin = || stream.begin_capture();
        let end = || stream.end_capture().map(drop);
        assert!(!stream.runs_uncaptured(begin)?);
        assert!(!stream.runs_uncaptured(|| Ok(()))?);
        assert!(!stream.runs_uncaptured(end)?);
        assert!(!stream.runs_uncaptured(|| begin().and_then(|()| end()))?);
        assert!(stream.runs_uncaptured(|| Ok(()))?);
        Ok(())
    }
}
