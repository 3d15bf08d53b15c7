//! Binaries that name MPICH's C++ library. Open MPI 5 has none, so `ci/toolchains` tries Open MPI 4.

use crate::harness::{Script, peers};

#[test]
fn the_classes_work_where_their_library_is() {
    require_peers!();
    let text = r#"compiler=c++ peer_cc mpich "$REPOSITORY/tests/c/classes.cpp" -lmpicxx -o program
        mpiexec -n 3 ./program"#;
    Script::new(peers::prelude() + text).run().passes(3);
}

#[test]
fn a_binary_that_uses_no_class_needs_no_such_library() {
    require_peers!();
    let text = r#"mpicc --abi mpich -c "$REPOSITORY/tests/c/jobs.c"
        for name in libmpicxx.so.12 libmpichcxx.so.12; do
            cc -shared -xc /dev/null -Wl,-soname,$name -o $name
            mpicc --abi mpich jobs.o -Wl,--no-as-needed ./$name -o program; rm $name
            mpiexec -n 2 ./program exchange 2; mpiexec -n 2 env ./program exchange 2
        done"#;
    Script::new(text).run().passes(8);
}
