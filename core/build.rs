//! Compiles the reduction kernels that need C's floating-point types.

const SOURCE: &str = "src/op/floats.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    // Fused multiply-adds would make results depend on the processor.
    cc::Build::new().file(SOURCE).flag("-ffp-contract=off").compile("convoy_floats");
}
