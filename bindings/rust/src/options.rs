//! Settings that can gain fields without breaking their users.

/// Defines a struct whose fields only the crate sees, with a setter of each one's name. A setter
/// takes the type in parentheses, which is the field's or converts to it.
macro_rules! options {
    ($(#[$attribute:meta])* $name:ident $(<$lifetime:lifetime>)? {
        $($(#[$doc:meta])* $field:ident($given:ty): $stored:ty,)*
    }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default)]
        #[must_use]
        pub struct $name $(<$lifetime>)? {
            $(pub(crate) $field: $stored,)*
            // Lets a struct have its lifetime before it has a field that borrows.
            $(_borrows: std::marker::PhantomData<&$lifetime ()>,)?
        }

        impl $(<$lifetime>)? $name $(<$lifetime>)? {$(
            $(#[$doc])*
            pub fn $field(mut self, $field: $given) -> Self {
                self.$field = $field.into();
                self
            }
        )*}
    };
}
pub(crate) use options;
