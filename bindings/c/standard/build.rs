fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{}", convoy_abi::standard::SONAME);
    // A helper thread of a BTL may be running, so `dlclose` must leave the code where it is.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
