//! Our libraries' symbols against those of the peers' libraries for C and Fortran.

use crate::harness::{Script, peers};

#[test]
fn every_symbol_that_we_lack_has_a_reason() {
    require_peers!();
    require!(crate::fortran::has_fortran(), "{}", crate::fortran::NO_FORTRAN);
    let script = r#"compare=$REPOSITORY/tests/binaries/compare-exports
        "$compare" mpich "$PREFIX/lib/libmpi.so.12" "$PEERS"/mpich/lib/libmpi{,fort}.so.12
        "$compare" openmpi "$PREFIX/lib/libmpi.so.40" "$PEERS"/openmpi/lib/libmpi{,_mpifh,_usempi_ignore_tkr,_usempif08}.so.40"#;
    Script::new(peers::prelude() + script).run().prints("");
}

#[test]
fn a_symbol_without_a_reason_is_reported() {
    let script = r#"echo 'int mpi_send_, MPI_Send, MPIR_Err_create_code, ours;' | cc -shared -xc - -o peer.so
        echo 'int ours;' | cc -shared -xc - -o ours.so
        "$REPOSITORY/tests/binaries/compare-exports" mpich ours.so peer.so"#;
    Script::new(script).run().ends(1, &["tests/binaries/exports.txt: MPI_Send mpi_send_\n"]);
}
