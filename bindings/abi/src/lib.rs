//! The constants and layouts of each C ABI that Convoy offers.
//!
//! The library and its header are both made from these. This crate is internal: its API may change
//! in any release.

pub mod standard;

/// A constant as the header declares it.
pub struct Constant {
    /// Without `MPI_`.
    pub name: &'static str,
    pub c_type: &'static str,
    pub value: i64,
}

/// Declares each constant for Rust, and lists them all in `CONSTANTS`.
macro_rules! constants {
    ($($c_type:literal as $rust_type:ty { $($name:ident = $value:expr),+ $(,)? })+) => {
        $($(pub const $name: $rust_type = $value;)+)+

        pub const CONSTANTS: &[$crate::Constant] = &[
            $($($crate::Constant { name: stringify!($name), c_type: $c_type, value: $name as i64 },)+)+
        ];
    };
}
use constants;
