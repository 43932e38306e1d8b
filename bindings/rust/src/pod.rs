//! A way in for the types of `bytemuck`.
//!
//! `Plain` cannot cover every `Pod`, as that would collide with programs' own impls, so there is a
//! wrapper. A macro defines it, so that this crate needs no registry and suits any bytemuck 1.x.

/// Defines a transparent wrapper that makes any `bytemuck::Pod` type [`Plain`](crate::Plain).
/// The crate that calls it must depend on `bytemuck`.
///
/// After `gpumem::pod_wrapper!(pub struct Pod);`, a `DeviceBuffer<Pod<f16>>` holds `half::f16`
/// values, and `Pod(value)` is a kernel's argument. `Pod::wrap` and `Pod::peel` convert slices
/// with no copy, as do their `_mut` forms.
#[macro_export]
macro_rules! pod_wrapper {
    ($(#[doc = $doc:expr])* $visibility:vis struct $name:ident $(;)?) => {
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        $visibility struct $name<T>(pub T);

        // SAFETY: `Pod` promises no padding and no invalid bit pattern.
        unsafe impl<T> $crate::Plain for $name<T> where
            T: ::bytemuck::Pod + ::core::marker::Send + ::core::marker::Sync
        {
        }

        // SAFETY of each cast: the wrapper is transparent, and adds no invariant.
        #[allow(dead_code)]
        impl<T> $name<T> {
            /// The same values, wrapped.
            pub fn wrap(values: &[T]) -> &[Self] {
                unsafe { &*(values as *const [T] as *const [Self]) }
            }

            /// The same, to write.
            pub fn wrap_mut(values: &mut [T]) -> &mut [Self] {
                unsafe { &mut *(values as *mut [T] as *mut [Self]) }
            }

            /// The values inside.
            pub fn peel(values: &[Self]) -> &[T] {
                unsafe { &*(values as *const [Self] as *const [T]) }
            }

            /// The same, to write.
            pub fn peel_mut(values: &mut [Self]) -> &mut [T] {
                unsafe { &mut *(values as *mut [Self] as *mut [T]) }
            }
        }
    };
}
