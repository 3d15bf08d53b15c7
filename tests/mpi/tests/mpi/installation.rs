//! An installed tree works wherever it is put.

use crate::harness::Script;

#[test]
fn a_moved_installation_compiles_and_runs() {
    // `-o all` installs the tree under test as it is, without building another.
    let script = r#"make -s -C "$REPOSITORY" -o all install TREE="$PREFIX" PREFIX="$PWD/first"
        mv first moved
        PATH=$PWD/moved/bin:${PATH#*:}
        source=$REPOSITORY/tests/c/jobs.c
        mpicc "$source" -o wrapped
        cc "$source" -o configured $(PKG_CONFIG_PATH=$PWD/moved/lib/pkgconfig pkg-config --cflags --libs mpi-c)
        for program in ./wrapped ./configured; do
            [[ $(ldd $program | awk '/libmpi_abi/ { print $3 }') -ef moved/lib/libmpi_abi.so.1 ]]
            mpirun -n 2 $program exchange 2
        done
        mkdir moved/etc; echo 'mpi_spin_microseconds = banana' >moved/etc/convoy-mca-params.conf
        { ./configured exchange 1 2>&1 || true; } | grep -c 'banana.*moved/'"#;
    Script::new(script).run().prints(&("passed\n".repeat(4) + "1\n"));
}
