//! Generates each ABI's `mpi.h`, `mpif.h` and Fortran modules from its constants and from the
//! signatures of the bindings.

mod c;
mod fortran;
mod target;

use std::error::Error;
use std::path::{Path, PathBuf};

use convoy_signatures::{Function, Style};
use syn::punctuated::Punctuated;
use syn::{Item, Meta};
use target::Target;

fn main() -> Result<(), Box<dyn Error>> {
    let [bindings, output] = &Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from))[..]
    else {
        return Err("usage: convoy-generate BINDINGS OUTPUT".into());
    };
    let (functions, compat) =
        (functions(&bindings.join("api"))?, functions(&bindings.join("compat"))?);
    for target in Target::all() {
        let output = output.join(target.abi.name);
        std::fs::create_dir_all(&output)?;
        std::fs::write(output.join("mpi.h"), c::header(&target, &functions, &compat)?)?;
        for (name, text) in fortran::files(&target, &functions) {
            std::fs::write(output.join(name), text)?;
        }
        let rare = target.abi.aliases.iter().chain(target.abi.fallbacks);
        let libraries = target.abi.sonames().chain(rare.copied());
        std::fs::write(output.join("sonames"), Vec::from_iter(libraries).join(" ") + "\n")?;
    }
    Ok(())
}

fn functions(directory: &Path) -> Result<Vec<Function>, Box<dyn Error>> {
    let mut functions = Vec::new();
    collect(directory, &mut functions)?;
    functions.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(functions)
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
