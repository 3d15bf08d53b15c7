//! Build tools find Convoy with nothing but its commands on PATH.

use crate::harness::{Script, is_installed};

/// `build` runs in a copy of `tests/build-tools`, and leaves the program `jobs` there.
#[track_caller]
fn builds(tool: &str, build: &str) {
    require!(is_installed(tool), "{tool} is not installed");
    let script = format!(
        r#"cp -r "$REPOSITORY"/tests/{{build-tools,c}} .; cd build-tools
        ({build}) &>log & wait $! || {{ cat log >&2; exit 1; }}
        [[ $(ldd jobs | awk '/libmpi_abi/ {{ print $3 }}') -ef $PREFIX/lib/libmpi_abi.so.1 ]]
        mpiexec -n 2 ./jobs exchange 2"#
    );
    Script::new(script).run().passes(2);
}

#[test]
fn cmake() {
    builds("cmake", "cmake .; cmake --build .; ctest --no-tests=error");
}

#[test]
fn meson() {
    builds("meson", "meson setup out; meson compile -C out; cp out/jobs .");
}

#[test]
fn autoconf() {
    builds("autoreconf", "autoreconf --install; ./configure; make");
}

#[test]
fn pkg_config() {
    let build =
        "export PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig; pkg-config --exists convoy mpi mpi-cxx
        cc ../c/jobs.c -o jobs $(pkg-config --cflags --libs mpi-c)";
    builds("pkg-config", build);
}

#[test]
fn a_makefile_that_names_another_mpis_library() {
    let build = "for name in mpich mpi; do
        cc ../c/jobs.c -o jobs -I$PREFIX/include -L$PREFIX/lib -Wl,-rpath,$PREFIX/lib -l$name
    done";
    builds("cc", build);
}

#[test]
fn a_program_asks_open_mpis_extensions_about_gpus() {
    let program = "#include <mpi-ext.h>
        int main(void) { return !MPIX_CUDA_AWARE_SUPPORT + MPIX_Query_cuda_support() + MPIX_Query_rocm_support(); }";
    let script = "for wrapper in mpicc mpicxx; do $wrapper -Wall -Werror ask.c -o ask; OMPI_MCA_accelerator=null ./ask; done";
    Script::new(script).file("ask.c", program).run().prints("");
}
