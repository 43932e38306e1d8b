//! Buffers that own their memory.

use crate::error::{check, Error, Result};
use crate::handle::{c_string, flag, label_pointer, output, sized, Handle};
use crate::memory::{sealed::Sealed, Allocation, View};
use crate::options::options;
use crate::plain::size_in_bytes;
use crate::{sys, transfer, Context, Memory, MemoryKind, Plain, Storage, StorageMut, Stream};
use std::marker::PhantomData;
use std::mem::{align_of, MaybeUninit};

/// A [`MemoryKind`] as a type.
pub trait Kind: Sealed {
    /// The same as a value.
    const KIND: MemoryKind;
}

macro_rules! kinds {
    ($($name:ident),*) => {$(
        #[doc = concat!("[`MemoryKind::", stringify!($name), "`] as a type.")]
        #[derive(Debug)]
        pub enum $name {}
        impl Sealed for $name {}
        impl Kind for $name {
            const KIND: MemoryKind = MemoryKind::$name;
        }
    )*};
}
kinds!(Device, Pinned, Managed);

/// The storage of a [`Buffer`].
#[derive(Debug)]
pub struct Owned<K>(pub(crate) Allocation, PhantomData<K>);

impl<K> Sealed for Owned<K> {}
impl<K> StorageMut for Owned<K> {}
impl<K> Storage for Owned<K> {
    fn view(&self) -> View<'_> {
        View::whole(&self.0)
    }
}

/// Owned memory of any kind. Dropping it never waits, and its queued work still runs correctly.
///
/// ```compile_fail,E0382
/// fn twice(buffer: gpumem::DeviceBuffer<u8>) -> gpumem::Result<()> {
///     buffer.free()?;
///     buffer.free()
/// }
/// ```
pub type Buffer<T, K> = Memory<T, Owned<K>>;
/// Device memory.
pub type DeviceBuffer<T> = Buffer<T, Device>;
/// Page-locked host memory that kernels can reach too.
pub type PinnedBuffer<T> = Buffer<T, Pinned>;
/// Memory that migrates between the host and the device.
pub type ManagedBuffer<T> = Buffer<T, Managed>;

options! {
    /// The settings of a new buffer.
    BufferOptions<'a> {
        /// The stream that will use it most. It works on any other too.
        stream(&'a Stream): Option<&'a Stream>,
        /// A power of two. Buffers always get 256 bytes, and their element's alignment, at least.
        alignment(usize): usize,
        /// A name for messages.
        label(&'a str): &'a str,
        /// Device memory only: the buffer can be resized up to this length at the same address.
        max_len(usize): usize,
        /// Device memory only: it lies on zeroed pages of its own, so a process that it is sent to
        /// can reach nothing else.
        own_pages(bool): bool,
        /// Device memory only: the region to take it from.
        region(&'a crate::Region): Option<&'a crate::Region>,
    }
}

impl<T: Plain, K: Kind> Buffer<T, K> {
    pub(crate) fn own(handle: Handle<sys::gpumem_buffer>, len: usize) -> Self {
        let gate = (K::KIND != MemoryKind::Device).then(Default::default);
        Self::assemble(Owned(Allocation { handle, gate }, PhantomData), len)
    }

    fn allocate(
        context: &Context,
        len: usize,
        options: &BufferOptions<'_>,
        flags: u32,
    ) -> Result<Self> {
        let size = size_in_bytes::<T>(len)?;
        let label = c_string(options.label)?;
        let alignment = match options.alignment {
            // Left for the library to refuse.
            bad if bad != 0 && !bad.is_power_of_two() => bad,
            alignment => alignment.max(align_of::<T>()),
        };
        let options = sized!(gpumem_buffer_options_t,
            flags: flags | flag(options.own_pages, sys::GPUMEM_BUFFER_OWN_PAGES),
            kind: K::KIND as u32,
            stream: Stream::handle_or_default(options.stream),
            alignment: alignment,
            label: label_pointer(&label),
            max_size: size_in_bytes::<T>(options.max_len)?,
            region: crate::Region::handle_or_none(options.region),
        );
        let handle = Handle::create(|out| unsafe {
            sys::gpumem_buffer_alloc(context.handle(), size, &options, out)
        })?;
        Ok(Self::own(handle, len))
    }

    /// A buffer with undefined contents.
    ///
    /// # Safety
    /// Each element must be written before it is read.
    pub unsafe fn uninitialized(context: &Context, len: usize) -> Result<Self> {
        Self::uninitialized_with(context, len, &BufferOptions::default())
    }

    /// The same with options.
    ///
    /// # Safety
    /// Each element must be written before it is read.
    pub unsafe fn uninitialized_with(
        context: &Context,
        len: usize,
        options: &BufferOptions<'_>,
    ) -> Result<Self> {
        Self::allocate(context, len, options, 0)
    }

    /// A buffer of zeros. The fill is queued, and comes before any other use.
    pub fn zeroed(context: &Context, len: usize) -> Result<Self> {
        Self::allocate(
            context,
            len,
            &BufferOptions::default(),
            sys::GPUMEM_BUFFER_ZEROED,
        )
    }

    /// The same with options. If their stream is being captured, each replay zeroes it again.
    pub fn zeroed_with(context: &Context, len: usize, options: &BufferOptions<'_>) -> Result<Self> {
        let Some(stream) = options.stream else {
            return Self::allocate(context, len, options, sys::GPUMEM_BUFFER_ZEROED);
        };
        let buffer = Self::allocate(context, len, options, 0)?;
        // Not by the flag, since a capture must learn of the buffer's gate.
        let zero =
            |stream| transfer::fill(buffer.storage.view(), buffer.size_in_bytes(), &[0], stream);
        if !stream.runs_uncaptured(|| zero(Some(stream)))? {
            zero(None)?;
        }
        Ok(buffer)
    }

    /// A copy of `values`. Waits.
    pub fn from_slice(context: &Context, values: &[T]) -> Result<Self> {
        Self::from_slice_with(context, values, &BufferOptions::default())
    }

    /// The same with options.
    pub fn from_slice_with(
        context: &Context,
        values: &[T],
        options: &BufferOptions<'_>,
    ) -> Result<Self> {
        let mut buffer = Self::allocate(context, values.len(), options, 0)?;
        buffer.copy_from(values)?;
        Ok(buffer)
    }

    /// Queues the upload instead. The bytes have been taken when it returns. A capture would leave
    /// the buffer unwritten, so it gives `InvalidState`.
    pub fn from_slice_async(context: &Context, values: &[T], stream: &Stream) -> Result<Self> {
        let options = BufferOptions::default().stream(stream);
        let mut buffer = Self::allocate(context, values.len(), &options, 0)?;
        if stream.is_capturing() {
            return Err(Error::new(
                sys::GPUMEM_ERROR_INVALID_STATE,
                "the stream is being captured",
            ));
        }
        if !stream.runs_uncaptured(|| buffer.copy_from_async(values, stream))? {
            buffer.copy_from(values)?;
        }
        Ok(buffer)
    }

    /// A copy with the same context, kind and label, and otherwise the default options. Waits.
    pub fn try_clone(&self) -> Result<Self> {
        let label = self.info()?.label;
        let options = BufferOptions::default().label(&label);
        let mut copy = Self::allocate(&self.context()?, self.len, &options, 0)?;
        copy.copy_from_device(self)?;
        Ok(copy)
    }

    /// The C handle, which stays this object's. Work through it is ordered like any other, but
    /// must not resize the buffer, or touch bytes that a [`HostSlice`](crate::HostSlice) has.
    pub fn handle(&self) -> sys::gpumem_buffer_t {
        self.storage.view().handle()
    }

    /// Waits, then trades a pool buffer for its address and length. The memory lives until
    /// [`from_raw_parts`](Self::from_raw_parts). On failure the buffer is dropped.
    pub fn into_raw_parts(self) -> Result<(*mut T, usize)> {
        let handle = self.storage.0.handle;
        let address = output(std::ptr::null_mut(), |out| unsafe {
            sys::gpumem_buffer_detach(handle.0, out)
        })?;
        std::mem::forget(handle);
        Ok((address.cast(), self.len))
    }

    /// Takes back what [`into_raw_parts`](Self::into_raw_parts) gave. The parts are checked.
    ///
    /// # Safety
    /// They must be from a buffer of this type. Work through the address must have ended, and no
    /// graph from before may be replayed on the memory.
    pub unsafe fn from_raw_parts(address: *mut T, len: usize) -> Result<Self> {
        let size = size_in_bytes::<T>(len)?;
        Ok(Self::own(
            Handle::create(|out| sys::gpumem_buffer_attach(address.cast(), size, out))?,
            len,
        ))
    }

    /// Waits for the buffer's work, and reports any fault. The buffer is gone either way.
    pub fn free(self) -> Result<()> {
        self.storage.0.handle.free()
    }
}

impl<T: Plain> DeviceBuffer<T> {
    /// A buffer for the capture on `stream`, whose later temporaries reuse it once it is dropped.
    ///
    /// # Safety
    /// The graph must write each element before it reads it.
    pub unsafe fn temporary(context: &Context, len: usize, stream: &Stream) -> Result<Self> {
        let options = BufferOptions::default().stream(stream);
        Self::allocate(context, len, &options, sys::GPUMEM_BUFFER_TEMPORARY)
    }

    /// Changes the length, and queues the setting of any new elements to `value`.
    pub fn resize(&mut self, len: usize, value: T, stream: &Stream) -> Result<()> {
        let old_len = self.len;
        unsafe { self.resize_uninitialized(len, stream) }?;
        let mut added = self.slice_mut(old_len.min(len)..)?;
        let filled = match stream.runs_uncaptured(|| added.fill_async(value, stream)) {
            Ok(false) => added.fill(value),
            queued => queued.map(drop),
        };
        if filled.is_err() && len > old_len {
            // The unwritten elements must not show, even if the memory cannot be given back.
            let _ = unsafe { self.resize_uninitialized(old_len, stream) };
            self.len = old_len;
        }
        filled
    }

    /// Changes the length. Whole pages are mapped again, not copied.
    ///
    /// # Safety
    /// Each new element must be written before it is read.
    pub unsafe fn resize_uninitialized(&mut self, len: usize, stream: &Stream) -> Result<()> {
        check(sys::gpumem_buffer_resize(
            self.storage.0.handle.0,
            size_in_bytes::<T>(len)?,
            stream.handle(),
        ))?;
        self.len = len;
        Ok(())
    }
}

/// One value in device memory.
#[derive(Debug)]
pub struct DeviceBox<T>(pub(crate) DeviceBuffer<T>);

impl<T: Plain> DeviceBox<T> {
    /// A copy of `value`. Waits.
    pub fn new(context: &Context, value: &T) -> Result<Self> {
        DeviceBuffer::from_slice(context, std::slice::from_ref(value)).map(Self)
    }

    /// A value of zero bytes.
    pub fn zeroed(context: &Context) -> Result<Self> {
        DeviceBuffer::zeroed(context, 1).map(Self)
    }

    /// An undefined value.
    ///
    /// # Safety
    /// It must be written before it is read.
    pub unsafe fn uninitialized(context: &Context) -> Result<Self> {
        DeviceBuffer::uninitialized(context, 1).map(Self)
    }

    /// A copy in the same context. Waits.
    pub fn try_clone(&self) -> Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// As [`Buffer::handle`].
    pub fn handle(&self) -> sys::gpumem_buffer_t {
        self.0.handle()
    }

    /// Downloads the value. Waits.
    pub fn get(&self) -> Result<T> {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the buffer has one element, and is never lent out in a form that can be resized.
        unsafe {
            self.0
                .read_into(value.as_mut_ptr().cast())
                .map(|()| value.assume_init())
        }
    }

    /// Uploads a value. Waits.
    pub fn set(&mut self, value: &T) -> Result<()> {
        self.0.copy_from(std::slice::from_ref(value))
    }

    /// The value as a slice of one, for every other operation.
    pub fn as_slice(&self) -> crate::Slice<'_, T> {
        self.0.as_slice()
    }

    /// The same, to write.
    pub fn as_mut_slice(&mut self) -> crate::SliceMut<'_, T> {
        self.0.as_mut_slice()
    }

    /// A buffer of one element.
    pub fn into_buffer(self) -> DeviceBuffer<T> {
        self.0
    }

    /// Waits for the value's work, and reports any fault.
    pub fn free(self) -> Result<()> {
        self.0.free()
    }
}
