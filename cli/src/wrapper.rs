//! The compiler wrappers, mpicc, mpicxx and mpifort.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::{Result, VERSION, answer, own_path, prefix_of, shell};

const LIBRARY: &str = "mpi_abi";
/// The code of the Fortran modules.
const MODULES: &str = "convoy_fortran";
const NO_LINKING: [&str; 6] = ["-c", "-E", "-S", "-M", "-MM", "-fsyntax-only"];
const QUESTIONS: &str = "compile, link, command, incdirs, libdirs, libs or version";

#[derive(Clone, Copy)]
pub enum Language {
    C,
    Cxx,
    Fortran,
}

impl Language {
    /// The suffix of the variables that name the compiler, and the compiler if none does.
    fn compiler(self) -> (&'static str, &'static str) {
        match self {
            Self::C => ("CC", "cc"),
            Self::Cxx => ("CXX", "c++"),
            Self::Fortran => ("FC", "gfortran"),
        }
    }
}

pub fn run(language: Language, arguments: &[OsString]) -> Result<u8> {
    let binary = own_path()?;
    let (include, lib) = (prefix_of(&binary).join("include"), prefix_of(&binary).join("lib"));
    let (mut compile, mut libraries) = (vec![joined("-I", &include)], vec![LIBRARY]);
    if let Language::Fortran = language {
        if !include.join("mpif.h").exists() {
            return Err("this Convoy was built with FORTRAN=no; build it again without that".into());
        }
        // With mpif.h, a program passes buffers of several types to one routine.
        compile.push("-fallow-argument-mismatch".into());
        if lib.join(format!("lib{MODULES}.a")).exists() {
            libraries.insert(0, MODULES);
        }
    }
    let link = link_flags(&lib, &libraries);

    let (mut chosen, mut question, mut passed) = (None, None, Vec::new());
    for argument in arguments {
        let text = argument.to_string_lossy();
        let option = text.strip_prefix("--").or(text.strip_prefix('-')).unwrap_or_default();
        match option.split_once([':', '=']).unwrap_or((option, "")) {
            ("show" | "showme" | "link-info" | "link_info", "") => {
                question = Some("all".to_owned())
            }
            ("compile-info" | "compile_info", "") => question = Some("compile-info".to_owned()),
            ("show-compile-info", "") => question = Some("compile".to_owned()),
            ("show-link-info", "") => question = Some("link".to_owned()),
            ("showme", part) => question = Some(part.to_owned()),
            ("cc" | "cxx" | "fc" | "f77" | "f90", compiler) if !compiler.is_empty() => {
                chosen = Some(compiler.to_owned())
            }
            _ => passed.push(argument.clone()),
        }
    }
    let compiler = compiler(language, chosen)?;

    // `mpicc -v` has nothing to link, and a library alone would make the compiler try.
    let is_input = |word: &OsString| word == "-" || !word.as_bytes().starts_with(b"-");
    let links = (question.is_some() || passed.iter().any(is_input))
        && !passed.iter().any(|word| NO_LINKING.iter().any(|flag| word == flag));
    // Ours comes first, so that another MPI's mpi.h in the user's directories cannot win.
    let unlinked = [&compiler[..], &compile, &passed].concat();
    let whole = if links { [&unlinked[..], &link].concat() } else { unlinked.clone() };

    match question.as_deref() {
        None => {
            let cause = Command::new(&whole[0]).args(&whole[1..]).exec();
            let (program, variable) = (whole[0].display(), language.compiler().0);
            Err(format!(
                "cannot run {program}: {cause}; install it, or name a compiler in CONVOY_{variable}"
            ))
        }
        Some("all") => show(&whole),
        Some("compile-info") => show(&unlinked),
        Some("compile") => show(&compile),
        Some("link") => show(&link),
        Some("command") => show(&compiler),
        Some("incdirs") => show(&[include.into()]),
        Some("libdirs") => show(&[lib.into()]),
        Some("libs") => answer(libraries.join(" ")),
        Some("version") => answer(format!("Convoy {VERSION}")),
        Some(other) => Err(format!("--showme:{other} is not known; ask for {QUESTIONS}")),
    }
}

fn compiler(language: Language, chosen: Option<String>) -> Result<Vec<OsString>> {
    let (suffix, default) = language.compiler();
    let from_variable = |family| std::env::var(format!("{family}_{suffix}")).ok();
    let named = ["CONVOY", "OMPI", "MPICH"].into_iter().filter_map(from_variable);
    for command in chosen.into_iter().chain(named) {
        let words = shell::split(&command)?;
        if !words.is_empty() {
            return Ok(words.into_iter().map(Into::into).collect());
        }
    }
    Ok(vec![default.into()])
}

fn link_flags(lib: &Path, libraries: &[&str]) -> Vec<OsString> {
    // `-Wl,` would split the path at a comma.
    let rpath = if lib.as_os_str().as_bytes().contains(&b',') {
        vec!["-Xlinker".into(), joined("-rpath=", lib)]
    } else {
        vec![joined("-Wl,-rpath,", lib)]
    };
    [vec![joined("-L", lib)], rpath, libraries.iter().map(|name| joined("-l", name)).collect()]
        .concat()
}

fn joined(flag: &str, value: impl AsRef<OsStr>) -> OsString {
    [OsStr::new(flag), value.as_ref()].into_iter().collect()
}

/// Prints words for a shell to read. CMake wants a path quoted after its flag, in double quotes.
fn show(words: &[OsString]) -> Result<u8> {
    let quote = |word: &OsString| {
        let (quoted, bytes) = (shell::quote(word), word.as_bytes());
        if quoted == *word || bytes.iter().any(|byte| b"\"$`\\!".contains(byte)) {
            return quoted.as_bytes().to_vec();
        }
        let flags: [&[u8]; 3] = [b"-I", b"-L", b"-Wl,"];
        let flag = flags.into_iter().find(|flag| bytes.starts_with(flag)).unwrap_or_default();
        [flag, b"\"", &bytes[flag.len()..], b"\""].concat()
    };
    answer(words.iter().map(quote).collect::<Vec<_>>().join(&b' '))
}
