//! The functions that programs written for MPICH or Open MPI call, and that the standard ABI lacks.

#[cfg(not(abi = "standard"))]
mod callbacks;
#[cfg(not(abi = "standard"))]
mod conversion;
#[cfg(not(abi = "standard"))]
mod extensions;
mod gpu;
#[cfg(not(abi = "standard"))]
mod removed;
