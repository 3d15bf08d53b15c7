//! Compiles the variables that debuggers read, with the debug information that describes them.

fn main() {
    println!("cargo::rerun-if-changed=src/head/mpir.c");
    cc::Build::new().file("src/head/mpir.c").debug(true).opt_level(0).compile("convoy_mpir");
}
