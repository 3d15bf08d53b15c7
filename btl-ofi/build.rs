//! Generates libfabric's types from its headers. The library itself is loaded at run time.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "libfabric")]
    {
        let headers = ["fabric", "fi_cm", "fi_domain", "fi_endpoint", "fi_errno", "fi_rma"];
        let includes = headers.map(|name| format!("#include <rdma/{name}.h>\n")).concat();
        let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo sets it"));
        bindgen::builder()
            .header_contents("libfabric.h", &includes)
            .allowlist_type("fid?_.*")
            .allowlist_var("FI_.*")
            .prepend_enum_name(false)
            .derive_default(true)
            .layout_tests(false)
            .generate_comments(false)
            .generate()
            .expect("the headers of libfabric are installed")
            .write_to_file(out.join("libfabric.rs"))
            .expect("Cargo's folder is writable");
    }
}
