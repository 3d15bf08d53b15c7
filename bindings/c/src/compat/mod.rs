//! The functions that programs written for MPICH or Open MPI call, and that the standard ABI lacks.

#[cfg(not(abi = "standard"))]
mod callbacks;
mod conversion;
mod cxx;
#[cfg(not(abi = "standard"))]
mod extensions;
mod gpu;
mod removed;
