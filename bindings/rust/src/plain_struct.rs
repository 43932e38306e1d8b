//! Structs that are [`Plain`](crate::Plain) with no `unsafe`.

/// Defines a `#[repr(C)]`, `Copy` and [`Plain`](crate::Plain) struct, and checks its fields and
/// padding. It can be a tuple struct, and have type and `const` parameters.
///
/// ```
/// gpumem::plain_struct! { pub struct Particle { pub position: [f32; 3], pub id: u32 } }
/// gpumem::plain_struct! { pub struct Rgba(pub u8, pub u8, pub u8, pub u8); }
/// gpumem::plain_struct! { pub struct Vector<T, const N: usize> { pub parts: [T; N] } }
/// ```
/// ```compile_fail,E0080
/// gpumem::plain_struct! { struct Padded { tag: u8, value: u32 } }
/// ```
/// ```compile_fail,E0080
/// gpumem::plain_struct! { struct Padded(u8, u32); }
/// ```
/// ```compile_fail,E0277
/// gpumem::plain_struct! { struct Letter { value: char } }
/// ```
/// A generic struct is checked where it is used as an element or a kernel's argument. A build
/// reports its padding, though `cargo check` does not:
/// ```compile_fail,E0080
/// gpumem::plain_struct! { struct Pair<A, B>(A, B); }
/// let _ = gpumem::Argument::from([Pair(1u8, 2u32)]);
/// ```
/// ```compile_fail,E0080
/// gpumem::plain_struct! { struct Pair<A, B>(A, B); }
/// let context = gpumem::Context::new().unwrap();
/// let _ = gpumem::PinnedBuffer::register(&context, vec![Pair(1u8, 2u32)]);
/// ```
/// ```compile_fail,E0277
/// gpumem::plain_struct! { struct Pair<A, B>(A, B); }
/// let _ = gpumem::Argument::from(Pair(1u8, true));
/// ```
/// An attribute cannot turn the checks on another type of that name:
/// ```compile_fail,E0308
/// #[derive(Clone, Copy)]
/// struct Flag { value: bool }
/// gpumem::plain_struct! { #[cfg(any())] struct Flag { value: u8 } }
/// ```
/// ```compile_fail,E0308
/// #[derive(Clone, Copy)]
/// struct Flag(bool);
/// gpumem::plain_struct! { #[cfg(any())] struct Flag(u8); }
/// ```
#[macro_export]
macro_rules! plain_struct {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident $(<$(
        $word:ident $($constant:ident)? $(: $($bound:ident)::+ $(+ $($more:ident)::+)*)?
    ),+ $(,)?>)? { $($fields:tt)* }) => {
        $crate::__plain_struct! { @names [] [$($([$word $($constant)?])+)?]
            [$(#[$attribute])* $visibility struct] $name
            [$($($word $($constant)? $(: $($bound)::+ $(+ $($more)::+)*)?,)+)?] { $($fields)* }
        }
    };
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident $(<$(
        $word:ident $($constant:ident)? $(: $($bound:ident)::+ $(+ $($more:ident)::+)*)?
    ),+ $(,)?>)? ( $($fields:tt)* ) $(;)?) => {
        $crate::__plain_struct! { @names [] [$($([$word $($constant)?])+)?]
            [$(#[$attribute])* $visibility struct] $name
            [$($($word $($constant)? $(: $($bound)::+ $(+ $($more)::+)*)?,)+)?] ( $($fields)* )
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __plain_struct {
    // Takes each parameter's name from `T` or `const N`.
    (@names [$($names:tt)*] [[const $next:ident] $($left:tt)*] $($rest:tt)*) => {
        $crate::__plain_struct! { @names [$($names)* $next,] [$($left)*] $($rest)* }
    };
    (@names [$($names:tt)*] [[$next:ident] $($left:tt)*] $($rest:tt)*) => {
        $crate::__plain_struct! { @names [$($names)* $next,] [$($left)*] $($rest)* }
    };

    // An attribute may have removed or rewritten the struct, so both forms check its real fields.
    (@names $names:tt [] [$($head:tt)*] $name:ident [$($parameters:tt)*] {
        $($(#[doc = $doc:expr])* $visibility:vis $field:ident: $type:ty),* $(,)?
    }) => {
        #[repr(C)]
        #[derive(Clone, Copy)]
        $($head)* $name<$($parameters)*> { $($(#[doc = $doc])* $visibility $field: $type),* }

        $crate::__plain_struct! { @plain $name [$($parameters)*] $names [$($type),*] {
            let _: fn(Self) = |_value| {
                let $name { $($field: _),* } = _value;
                $(let _: *const $type = ::core::ptr::addr_of!(_value.$field);)*
            };
        } }
    };
    (@names $names:tt [] [$($head:tt)*] $name:ident [$($parameters:tt)*] (
        $($(#[doc = $doc:expr])* $visibility:vis $type:ty),* $(,)?
    )) => {
        #[repr(C)]
        #[derive(Clone, Copy)]
        $($head)* $name<$($parameters)*>($($(#[doc = $doc])* $visibility $type),*);

        $crate::__plain_struct! { @plain $name [$($parameters)*] $names [$($type),*] {
            let _: fn($($type),*) -> Self = Self;
        } }
    };

    (@plain $name:ident [$($parameters:tt)*] [$($names:tt)*] [$($type:ty),*] $check:block) => {
        unsafe impl<$($parameters)*> $crate::Plain for $name<$($names)*>
        where
            Self: ::core::marker::Copy + ::core::marker::Send + ::core::marker::Sync + 'static,
            $($type: $crate::Plain),*
        {
            const __HAS_NO_PADDING: () = {
                $check
                $(let () = <$type as $crate::Plain>::__HAS_NO_PADDING;)*
                ::core::assert!(
                    ::core::mem::size_of::<Self>() == 0 $(+ ::core::mem::size_of::<$type>())*,
                    "the struct has padding"
                );
            };
        }
        $crate::__plain_struct! { @check_now $name $($names)* }
    };
    (@check_now $name:ident) => {
        const _: () = <$name as $crate::Plain>::__HAS_NO_PADDING;
    };
    (@check_now $name:ident $($names:tt)+) => {};
}
