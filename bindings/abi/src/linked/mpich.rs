//! The data symbols that the library for MPICH's ABI exports.

pub use convoy_abi::mpich::*;
use convoy_abi::{Sentinels, address_in_block};

#[unsafe(no_mangle)]
static MPI_UNWEIGHTED: usize = UNWEIGHTED;
#[unsafe(no_mangle)]
static MPI_WEIGHTS_EMPTY: usize = WEIGHTS_EMPTY;
#[unsafe(no_mangle)]
static MPI_T_PVAR_ALL_HANDLES: usize = T_PVAR_ALL_HANDLES;

convoy_abi::common_blocks! {
    mpipriv1_: [i32; 7], mpipriv2_: [i32; 6], mpiprivc_: [u8; 2], mpifcmb5_: i32, mpifcmb9_: i32,
    mpifcmba_: i32,
}

pub const SENTINELS: Sentinels = Sentinels {
    bottom: address_in_block(&raw const mpipriv1_, 0),
    in_place: address_in_block(&raw const mpipriv1_, 4),
    buffer_automatic: address_in_block(&raw const mpifcmba_, 0),
    status_ignore: address_in_block(&raw const mpipriv1_, 8),
    statuses_ignore: address_in_block(&raw const mpipriv2_, 0),
    errcodes_ignore: address_in_block(&raw const mpipriv2_, 20),
    unweighted: address_in_block(&raw const mpifcmb5_, 0),
    weights_empty: address_in_block(&raw const mpifcmb9_, 0),
    argv_null: address_in_block(&raw const mpiprivc_, 1),
    argvs_null: address_in_block(&raw const mpiprivc_, 0),
};

/// Exports a variable, and evaluates to its address.
macro_rules! sentinel {
    ($name:ident: $type:ty) => {{
        // SAFETY: the variable holds only integers or characters.
        #[unsafe(no_mangle)]
        static mut $name: $type = unsafe { std::mem::zeroed() };
        (&raw const $name).cast()
    }};
}

/// MPICH's own `mpi_f08` has a variable for each special constant, and no common block.
const F08_SENTINELS: Sentinels = Sentinels {
    bottom: sentinel!(MPIR_F08_MPI_BOTTOM: i32),
    in_place: sentinel!(MPIR_F08_MPI_IN_PLACE: i32),
    buffer_automatic: sentinel!(__mpi_f08_link_constants_MOD_mpi_buffer_automatic: i32),
    status_ignore: sentinel!(MPIR_F08_MPI_STATUS_IGNORE_OBJ: [i32; 5]),
    statuses_ignore: sentinel!(MPIR_F08_MPI_STATUSES_IGNORE_OBJ: [i32; 5]),
    errcodes_ignore: sentinel!(__mpi_f08_link_constants_MOD_mpi_errcodes_ignore: i32),
    unweighted: sentinel!(__mpi_f08_link_constants_MOD_mpi_unweighted: i32),
    weights_empty: sentinel!(__mpi_f08_link_constants_MOD_mpi_weights_empty: i32),
    argv_null: sentinel!(__mpi_f08_link_constants_MOD_mpi_argv_null: u8),
    argvs_null: sentinel!(__mpi_f08_link_constants_MOD_mpi_argvs_null: u8),
};

pub const ALL_SENTINELS: &[Sentinels] = &[SENTINELS, F08_SENTINELS];

convoy_abi::status_sentinels_for_c!();

// Profilers that wrap the Fortran routines recognise the special constants through these variables.
#[unsafe(no_mangle)]
static mut MPIR_F_MPI_BOTTOM: *const u8 = SENTINELS.bottom;
#[unsafe(no_mangle)]
static mut MPIR_F_MPI_IN_PLACE: *const u8 = SENTINELS.in_place;
#[unsafe(no_mangle)]
static mut MPIR_F_MPI_BUFFER_AUTOMATIC: *const u8 = SENTINELS.buffer_automatic;
#[unsafe(no_mangle)]
static mut MPIR_F_MPI_UNWEIGHTED: *const u8 = SENTINELS.unweighted;
#[unsafe(no_mangle)]
static mut MPIR_F_MPI_WEIGHTS_EMPTY: *const u8 = SENTINELS.weights_empty;

/// In MPICH this function sets the variables above. Here the dynamic loader has set them already.
#[unsafe(no_mangle)]
extern "C" fn mpirinitf_() {}
