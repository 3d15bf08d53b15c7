//! What binaries need that use the C++ bindings of MPICH or Open MPI, which MPI 3.0 removed.

#[cfg(abi = "mpich")]
mod mpich;
#[cfg(abi = "openmpi")]
mod openmpi;
