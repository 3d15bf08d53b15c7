//! What MPICH's ABI has the library export, beside its functions.

pub use convoy_abi::mpich::*;

#[unsafe(no_mangle)]
static MPI_UNWEIGHTED: usize = UNWEIGHTED;
#[unsafe(no_mangle)]
static MPI_WEIGHTS_EMPTY: usize = WEIGHTS_EMPTY;
#[unsafe(no_mangle)]
static MPI_T_PVAR_ALL_HANDLES: usize = T_PVAR_ALL_HANDLES;
