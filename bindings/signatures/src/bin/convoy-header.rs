//! Writes the files that are made from the ABIs' constants and from the signatures of the bindings.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use convoy_abi::Abi;
use convoy_abi::standard::CONSTANTS;
use convoy_signatures::{Function, Style};
use syn::punctuated::Punctuated;
use syn::{Item, Meta};

const TEMPLATE: &str = include_str!("../../mpi.h.in");

fn main() -> Result<(), Box<dyn Error>> {
    let [bindings, output] = &Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from))[..]
    else {
        return Err("usage: convoy-header BINDINGS OUTPUT".into());
    };
    let mut functions = Vec::new();
    collect(bindings, &mut functions)?;
    functions.sort_by(|a, b| a.name.cmp(&b.name));
    std::fs::create_dir_all(output)?;
    std::fs::write(output.join("mpi.h"), header(&functions)?)?;
    for abi in Abi::ALL {
        let sonames = Vec::from_iter(abi.sonames()).join(" ") + "\n";
        std::fs::write(output.join(abi.name).with_extension("sonames"), sonames)?;
    }
    Ok(())
}

fn header(functions: &[Function]) -> Result<String, std::fmt::Error> {
    let prototypes = ["MPI_", "PMPI_"].map(|prefix| {
        functions.iter().map(|function| prototype(prefix, function)).collect::<String>()
    });
    Ok(TEMPLATE
        .replace("@CONSTANTS@\n", &constants()?)
        .replace("@PROTOTYPES@\n", &prototypes.join("\n")))
}

fn collect(path: &Path, functions: &mut Vec<Function>) -> Result<(), Box<dyn Error>> {
    if path.is_dir() {
        return path.read_dir()?.try_for_each(|entry| collect(&entry?.path(), functions));
    }
    for item in syn::parse_file(&std::fs::read_to_string(path)?)?.items {
        let Item::Fn(item) = item else { continue };
        for attribute in item.attrs.iter().filter(|attribute| attribute.path().is_ident("mpi")) {
            let words = match &attribute.meta {
                Meta::Path(_) => Punctuated::new(),
                _ => attribute.parse_args_with(Punctuated::parse_terminated)?,
            };
            functions.extend(convoy_signatures::functions(&item, Style::parse(&words)?)?);
        }
    }
    Ok(())
}

fn constants() -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    for group in CONSTANTS.chunk_by(|a, b| a.c_type == b.c_type) {
        for constant in group {
            let (name, value) = (constant.full_name(), constant.value);
            match constant.c_type {
                "int" if value < 0 => writeln!(text, "#define {name} ({value})"),
                "int" => writeln!(text, "#define {name} {value}"),
                c_type if value < 0 => writeln!(text, "#define {name} (({c_type}){value})"),
                c_type => writeln!(text, "#define {name} (({c_type}){value:#x})"),
            }?;
        }
        text.push('\n');
    }
    Ok(text)
}

fn prototype(prefix: &str, function: &Function) -> String {
    let declared = function.parameters.iter().filter_map(|parameter| {
        Some(parameter.c.as_ref()?.declare(&parameter.c_name(), function.large))
    });
    let mut parameters: Vec<_> = declared.collect();
    // Stable Rust cannot define a variadic function, and this one ignores what is passed.
    if function.name == "Pcontrol" {
        parameters.push("...".into());
    }
    let parameters = if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
    let call = format!("{prefix}{}({parameters});\n", function.name);
    function
        .value
        .as_ref()
        .map_or_else(|| format!("int {call}"), |value| value.declare(&call, false))
}
