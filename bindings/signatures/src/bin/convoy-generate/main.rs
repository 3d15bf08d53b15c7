//! Writes the files that are made from the ABIs' constants and from the signatures of the bindings.

mod c;
mod fortran;

use std::error::Error;
use std::path::{Path, PathBuf};

use convoy_abi::Abi;
use convoy_signatures::{Function, Style};
use syn::punctuated::Punctuated;
use syn::{Item, Meta};

fn main() -> Result<(), Box<dyn Error>> {
    let [bindings, output] = &Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from))[..]
    else {
        return Err("usage: convoy-generate BINDINGS OUTPUT".into());
    };
    let mut functions = Vec::new();
    collect(bindings, &mut functions)?;
    functions.sort_by(|a, b| a.name.cmp(&b.name));
    std::fs::create_dir_all(output)?;
    std::fs::write(output.join("mpi.h"), c::header(&functions)?)?;
    for (name, text) in fortran::files(&functions) {
        std::fs::write(output.join(name), text)?;
    }
    for abi in Abi::ALL {
        let sonames = Vec::from_iter(abi.sonames()).join(" ") + "\n";
        std::fs::write(output.join(abi.name).with_extension("sonames"), sonames)?;
    }
    Ok(())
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
