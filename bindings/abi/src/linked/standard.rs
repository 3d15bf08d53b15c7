//! What the standard ABI has the library export, beside its functions.

pub use convoy_abi::standard::*;
