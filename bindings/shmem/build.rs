//! Compiles the routines that pass a `long double` by value, and names the library.

const SOURCE: &str = "src/long_double.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    cc::Build::new().file(SOURCE).compile("convoy_shmem_long_double");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libconvoy_shmem.so.1");
    // The library has handlers for `exit` and `fork`, so `dlclose` must leave the code where it is.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
