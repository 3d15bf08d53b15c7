//! `libmpi_abi.so.1`: the C bindings, compiled for the standard ABI.

use convoy_abi::standard as abi;

#[path = "../../src/api/mod.rs"]
mod api;
#[path = "../../src/args/mod.rs"]
mod args;
#[path = "../../src/entry.rs"]
mod entry;
#[path = "../../src/errors.rs"]
mod errors;
#[path = "../../src/objects/mod.rs"]
mod objects;
#[path = "../../src/state.rs"]
mod state;
