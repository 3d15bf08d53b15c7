//! The compiler wrappers: mpicc, mpicxx and mpifort, and oshcc and oshc++.

mod modules;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use convoy_abi::{Abi, standard};
use convoy_launcher::{Result, install_prefix, own_path, shell};

use self::modules::{Compiler, Modules};
use crate::output::{VERSION, print_line};

const SHMEM_LIBRARY: &str = "convoy_shmem";
/// The file in which an installation may name the ABI that its wrappers compile for. The Python
/// wheel names the ABI that mpi4py uses.
const DEFAULT_ABI_FILE: &str = "etc/convoy-wrapper-abi";
const NO_LINK_FLAGS: [&str; 6] = ["-c", "-E", "-S", "-M", "-MM", "-fsyntax-only"];
const QUERIES: &str = "compile, link, command, incdirs, libdirs, libs, abi or version";
/// Holds the compiler that a wrapper has started, so that a wrapper inside it can see the loop.
const RUNNING_COMPILER: &str = "CONVOY_RUNNING_COMPILER";
const INTEGER_8_FLAG: &str = "-fdefault-integer-8";

#[derive(Clone, Copy)]
pub enum Language {
    C,
    Cxx,
    Fortran,
}

impl Language {
    /// Returns the suffix of the variables that name the compiler, and the default compilers in
    /// order of preference.
    fn compilers(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::C => ("CC", &["cc"]),
            Self::Cxx => ("CXX", &["c++"]),
            Self::Fortran => ("FC", &["gfortran", "flang", "flang-new"]),
        }
    }
}

/// A command line, with the wrapper's own options taken out.
#[derive(Default)]
struct Options {
    abi: Option<OsString>,
    compiler: Option<String>,
    /// What `-show` or `--showme:` asks to have printed in place of running the compiler.
    query: Option<String>,
    compiler_arguments: Vec<OsString>,
}

impl Options {
    fn parse(arguments: &[OsString]) -> Self {
        let (mut options, mut arguments) = (Self::default(), arguments.iter());
        while let Some(argument) = arguments.next() {
            let text = argument.to_string_lossy();
            let option = text.strip_prefix("--").or(text.strip_prefix('-')).unwrap_or_default();
            let mut ask = |query: &str| options.query = Some(query.to_owned());
            match option.split_once([':', '=']).unwrap_or((option, "")) {
                ("show" | "showme" | "link-info" | "link_info", "") => ask("all"),
                ("compile-info" | "compile_info", "") => ask("compile-info"),
                ("show-compile-info", "") => ask("compile"),
                ("show-link-info", "") => ask("link"),
                ("showme", part) => ask(part),
                ("cc" | "cxx" | "fc" | "f77" | "f90", compiler) if !compiler.is_empty() => {
                    options.compiler = Some(compiler.to_owned())
                }
                ("abi", "") if option == "abi" => {
                    options.abi = Some(arguments.next().cloned().unwrap_or_default())
                }
                ("abi", name) => options.abi = Some(name.into()),
                // This is the option by which MPICH's wrappers select the standard ABI.
                ("mpi-abi" | "mpi_abi", "") => options.abi = Some(standard::ABI.name.into()),
                _ => options.compiler_arguments.push(argument.clone()),
            }
        }
        options
    }
}

/// Where an installation has the files for one ABI.
struct AbiPaths {
    abi: &'static Abi,
    include: PathBuf,
    /// The directory that the linker searches.
    lib: PathBuf,
    /// The directory that the dynamic loader searches at run time.
    run_path: PathBuf,
}

impl AbiPaths {
    fn choose(flag: Option<OsString>) -> Result<Self> {
        let binary = own_path()?;
        let prefix = install_prefix(&binary);
        let abi = chosen_abi(flag, prefix)?;
        let run_path = prefix.join("lib");
        let root = match *abi == standard::ABI {
            true => prefix.to_owned(),
            false => run_path.join("convoy").join(abi.name),
        };
        if !root.exists() {
            let (name, root) = (abi.name, root.display());
            return Err(format!(
                "the {name} ABI needs {root}; build Convoy with {name} among its ABIS"
            ));
        }
        Ok(Self { abi, include: root.join("include"), lib: root.join("lib"), run_path })
    }

    fn is_foreign_abi(&self) -> bool {
        *self.abi != standard::ABI
    }

    fn library(&self) -> String {
        if self.is_foreign_abi() { format!("convoy_{}", self.abi.name) } else { "mpi_abi".into() }
    }

    fn link_flags(&self, directories: &[PathBuf], libraries: &[String]) -> Vec<OsString> {
        let mut flags = Vec::from_iter(directories.iter().map(|it| flag_with_value("-L", it)));
        // `-Wl,` would split the path at a comma.
        if self.run_path.as_os_str().as_bytes().contains(&b',') {
            flags.extend(["-Xlinker".into(), flag_with_value("-rpath=", &self.run_path)]);
        } else {
            flags.push(flag_with_value("-Wl,-rpath,", &self.run_path));
        }
        if self.is_foreign_abi() {
            // `DT_RPATH`, unlike `DT_RUNPATH`, also applies to the dependencies of libraries that
            // were built for MPICH or Open MPI.
            flags.push("-Wl,--disable-new-dtags".into());
        }
        flags.extend(libraries.iter().map(|name| flag_with_value("-l", name)));
        flags
    }
}

fn chosen_abi(flag: Option<OsString>, prefix: &Path) -> Result<&'static Abi> {
    let (variable, file) = (convoy_launcher::abi::ABI_VARIABLE, prefix.join(DEFAULT_ABI_FILE));
    let (name, source) = if let Some(name) = flag {
        (name.to_string_lossy().into_owned(), "--abi".to_owned())
    } else if let Some(name) = std::env::var_os(variable).filter(|name| !name.is_empty()) {
        (name.to_string_lossy().into_owned(), variable.to_owned())
    } else if file.exists() {
        let source = file.display().to_string();
        let text = std::fs::read_to_string(&file)
            .map_err(|cause| format!("cannot read {source}: {cause}"))?;
        (text.trim_start_matches('\u{feff}').trim().to_owned(), source)
    } else {
        return Ok(&standard::ABI);
    };
    Abi::named(&name).ok_or_else(|| {
        format!("there is no ABI {name:?}, which {source} names; choose mpich, openmpi or standard")
    })
}

pub fn run(language: Language, arguments: &[OsString]) -> Result<u8> {
    run_linking(&[], language, arguments)
}

pub fn run_for_shmem(language: Language, arguments: &[OsString]) -> Result<u8> {
    run_linking(&[SHMEM_LIBRARY], language, arguments)
}

/// Runs the compiler, with some libraries in front of MPI's.
fn run_linking(first_libraries: &[&str], language: Language, arguments: &[OsString]) -> Result<u8> {
    let Options { abi, compiler: chosen, query, compiler_arguments } = Options::parse(arguments);
    let (paths, compiler) = (AbiPaths::choose(abi)?, compiler(language, chosen)?);
    if query.is_none() {
        refuse_loop(language, &compiler)?;
    }
    let AbiPaths { include, lib, .. } = &paths;
    let (mut includes, mut directories) = (vec![include.clone()], vec![lib.clone()]);
    let (mut options, mut libraries) = (Vec::new(), vec![paths.library()]);
    libraries.splice(..0, first_libraries.iter().map(|&name| name.into()));

    // `mpicc -v` has nothing to link, and a library alone would make the compiler try.
    let is_input = |word: &OsString| word == "-" || !word.as_bytes().starts_with(b"-");
    let has_input = compiler_arguments.iter().any(is_input);
    let links = (query.is_some() || has_input)
        && !compiler_arguments.iter().any(|word| NO_LINK_FLAGS.iter().any(|flag| word == flag));

    if let Language::Fortran = language {
        if !include.join("mpif.h").exists() {
            return Err("this Convoy was built with FORTRAN=no; build it again without that".into());
        }
        let needs_flags = match query.as_deref() {
            None => has_input,
            Some(query) => !["command", "abi", "version"].contains(&query),
        };
        let compiler = needs_flags.then(|| Compiler::identify(&compiler)).flatten();
        if compiler.as_ref().is_some_and(Compiler::is_gfortran) {
            // With mpif.h, a program passes buffers of several types to one routine.
            options.push("-fallow-argument-mismatch".into());
        }
        let Modules { cache, library } = Modules::choose(compiler.as_ref(), include);
        includes.splice(..0, cache.clone());
        directories.extend(cache);
        libraries.splice(..0, library.map(String::from));
        if query.is_none() && compiler_arguments.iter().any(|word| word == INTEGER_8_FLAG) {
            eprintln!(
                "mpifort: warning: MPI's integers and logicals keep 4 bytes under {INTEGER_8_FLAG}, \
                 and mpif.h cannot check them; declare its arguments with MPI_INTEGER_KIND"
            );
        }
    }
    let compile =
        Vec::from_iter(includes.iter().map(|it| flag_with_value("-I", it)).chain(options));
    let link = paths.link_flags(&directories, &libraries);

    // Convoy's include directory comes first, so that another MPI's mpi.h in the user's directories
    // is not found.
    let compile_command = [&compiler[..], &compile, &compiler_arguments].concat();
    // Convoy's library directory comes first too, since the link flags of a library that was built
    // for MPICH or Open MPI name that MPI's directory and `-lmpi`.
    let leading_link_flags =
        Vec::from_iter(paths.is_foreign_abi().then(|| flag_with_value("-L", lib)));
    let full_command = if links {
        [&compiler[..], &compile, &leading_link_flags, &compiler_arguments, &link].concat()
    } else {
        compile_command.clone()
    };

    match query.as_deref() {
        None => {
            let (program, variable) = (full_command[0].display(), language.compilers().0);
            let arguments = &full_command[compiler.len()..];
            let cause = compiler_command(&compiler[0], &compiler).args(arguments).exec();
            Err(format!(
                "cannot run {program}: {cause}; install it, or name a compiler in CONVOY_{variable}"
            ))
        }
        Some("all") => print_quoted(&full_command),
        Some("compile-info") => print_quoted(&compile_command),
        Some("compile") => print_quoted(&compile),
        Some("link") => print_quoted(&link),
        Some("command") => print_quoted(&compiler),
        Some("incdirs") => print_quoted(&includes),
        Some("libdirs") => print_quoted(&directories),
        Some("libs") => print_line(libraries.join(" ")),
        Some("abi") => print_line(paths.abi.name),
        Some("version") => print_line(format!("Convoy {VERSION}")),
        Some(other) => Err(format!("--showme:{other} is not known; ask for {QUERIES}")),
    }
}

fn compiler(language: Language, chosen: Option<String>) -> Result<Vec<OsString>> {
    let (suffix, defaults) = language.compilers();
    let from_variable = |prefix| std::env::var(format!("{prefix}_{suffix}")).ok();
    let named = ["CONVOY", "OMPI", "MPICH"].into_iter().filter_map(from_variable);
    for command in chosen.into_iter().chain(named) {
        let words = shell::split(&command)?;
        if !words.is_empty() {
            return Ok(words.into_iter().map(Into::into).collect());
        }
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_installed = |name: &&&str| std::env::split_paths(&path).any(|it| it.join(name).exists());
    Ok(vec![defaults.iter().find(is_installed).unwrap_or(&defaults[0]).into()])
}

/// Prepares to run `compiler`, whose first word is found as `program`.
fn compiler_command(program: impl AsRef<OsStr>, compiler: &[OsString]) -> Command {
    let mut command = Command::new(program);
    command.args(&compiler[1..]).env(RUNNING_COMPILER, compiler.join(" ".as_ref()));
    command
}

/// Fails if the compiler that this wrapper would start has itself started the wrapper.
fn refuse_loop(language: Language, compiler: &[OsString]) -> Result<()> {
    let (compiler, suffix) = (compiler.join(" ".as_ref()), language.compilers().0);
    if std::env::var_os(RUNNING_COMPILER).as_ref() != Some(&compiler) {
        return Ok(());
    }
    Err(format!(
        "the compiler `{}` runs this wrapper again; name the compiler itself in CONVOY_{suffix}, \
         OMPI_{suffix} or MPICH_{suffix}",
        compiler.display()
    ))
}

fn flag_with_value(flag: &str, value: impl AsRef<OsStr>) -> OsString {
    [OsStr::new(flag), value.as_ref()].into_iter().collect()
}

/// Prints words for a shell to read. CMake wants a path quoted after its flag, in double quotes.
fn print_quoted(words: &[impl AsRef<OsStr>]) -> Result<u8> {
    let quote = |word: &OsStr| {
        let (quoted, bytes) = (shell::quote(word), word.as_bytes());
        if quoted == *word || bytes.iter().any(|byte| b"\"$`\\!".contains(byte)) {
            return quoted.as_bytes().to_vec();
        }
        let flags: [&[u8]; 3] = [b"-I", b"-L", b"-Wl,"];
        let flag = flags.into_iter().find(|flag| bytes.starts_with(flag)).unwrap_or_default();
        [flag, b"\"", &bytes[flag.len()..], b"\""].concat()
    };
    print_line(words.iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(&b' '))
}
