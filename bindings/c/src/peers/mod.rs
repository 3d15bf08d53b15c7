//! The functions that binaries built for MPICH or Open MPI import, and that the standard ABI lacks.

mod callbacks;
mod conversion;
mod extensions;
mod removed;
