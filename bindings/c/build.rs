//! The build script of the three C libraries. Each crate's name ends with the name of its ABI.

use std::collections::BTreeMap;
use std::path::PathBuf;

use convoy_abi::{Abi, Constant, mpich, openmpi};

const SYNONYMS: [(&str, &str); 3] = [
    ("MPI_LONG_LONG_INT", "MPI_LONG_LONG"),
    ("MPI_C_COMPLEX", "MPI_C_FLOAT_COMPLEX"),
    ("MPI_CXX_COMPLEX", "MPI_CXX_FLOAT_COMPLEX"),
];

fn main() {
    let name = env!("CARGO_PKG_NAME").trim_start_matches("convoy-c-");
    let abi = Abi::named(name).expect("the crate is named after an ABI");
    println!("cargo::rerun-if-changed=../build.rs");
    println!(r#"cargo::rustc-check-cfg=cfg(abi, values("standard", "mpich", "openmpi"))"#);
    println!(r#"cargo::rustc-cfg=abi="{name}""#);
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{}", abi.soname);
    // A helper thread of a BTL may be running, so `dlclose` must leave the code where it is.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    let output = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    std::fs::write(output.join("handle_variables.rs"), handle_variables(abi))
        .expect("OUT_DIR can be written");
}

/// Lists the predefined handles for `src/fortran/compat`, whose macros cannot change a name's case.
fn handle_variables(abi: &Abi) -> String {
    let handles: Vec<Constant> = match *abi == openmpi::ABI {
        true => openmpi::fortran_handles().map(|(handle, _)| handle).collect(),
        false => mpich::CONSTANTS.iter().filter(|it| it.handle_kind().is_some()).copied().collect(),
    };
    let mut values = BTreeMap::from_iter(handles.iter().map(|it| (it.full_name(), it.value)));
    for (synonym, original) in SYNONYMS {
        values.insert(synonym.into(), values[original]);
    }
    if *abi == openmpi::ABI {
        // Before version 4.1, the variable for `MPI_INT8_T` was named without the `_T`.
        let sized = handles.iter().filter_map(|it| Some((it.name.strip_suffix("_T")?, it.value)));
        values.extend(sized.map(|(name, value)| (format!("MPI_{name}"), value)));
    }
    let line = |(name, value): (String, i64)| {
        format!("handle_variable!({} = {});\n", name.to_lowercase(), value as i32)
    };
    values.into_iter().map(line).collect()
}
