//! The C bindings. Each of three leaf crates compiles them for one ABI, which its build script names.

#[cfg_attr(abi = "standard", path = "../../abi/src/linked/standard.rs")]
#[cfg_attr(abi = "mpich", path = "../../abi/src/linked/mpich.rs")]
#[cfg_attr(abi = "openmpi", path = "../../abi/src/linked/openmpi.rs")]
mod abi;
mod api;
mod args;
mod entry;
mod errors;
mod objects;
#[cfg(not(abi = "standard"))]
mod peers;
mod rivals;
mod state;
