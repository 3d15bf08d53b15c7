//! Exports the symbols that debuggers look for, so that they are found in a stripped binary too.

fn main() {
    println!("cargo::rerun-if-changed=exported-symbols");
    let list = concat!(env!("CARGO_MANIFEST_DIR"), "/exported-symbols");
    println!("cargo::rustc-link-arg-bin=convoy=-Wl,--dynamic-list={list}");
}
