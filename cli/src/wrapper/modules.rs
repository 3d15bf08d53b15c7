//! The Fortran modules for a compiler. A compiled module suits only the compiler that made it, so
//! an installation has their source, which is compiled into the user's cache on first use.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use convoy_launcher::Result;

use super::compiler_command;

const SOURCE: &str = "convoy_modules.F90";
/// The file that holds the version of the compiler that made an installation's own modules.
const INSTALLED_VERSION: &str = "convoy_modules.compiler";
/// The static libraries that hold the modules' code. They have different names, so that the order
/// of the linker's directories does not matter.
const INSTALLED_LIBRARY: &str = "convoy_fortran";
const CACHED_LIBRARY: &str = "convoy_modules";
/// The file that lists the others in a directory of the cache, one to a line.
const CONTENTS: &str = "contents";

pub struct Modules {
    /// The directory of the modules and their library, unless they are the installation's own.
    pub cache: Option<PathBuf>,
    /// This is `None` if there are no modules, so that only `mpif.h` can be used.
    pub library: Option<&'static str>,
}

impl Modules {
    /// Returns the modules of the ABI whose headers are in `include`, and compiles them if need be.
    pub fn choose(compiler: Option<&Compiler>, include: &Path) -> Self {
        let installed = fs::read(include.join(INSTALLED_VERSION)).ok();
        let installed = installed.as_deref().map(<[u8]>::trim_ascii_end);
        if let Some(compiler) = compiler.filter(|it| Some(&it.version[..]) != installed) {
            match compiler.cached_modules(include) {
                Ok(cache) => return Self { cache: Some(cache), library: Some(CACHED_LIBRARY) },
                // The program may need no module, and a similar compiler reads the installed ones.
                Err(problem) => {
                    eprintln!(
                        "mpifort: warning: no modules were built for this compiler: {problem}"
                    )
                }
            }
        }
        Self { cache: None, library: installed.and(Some(INSTALLED_LIBRARY)) }
    }
}

pub struct Compiler<'a> {
    command: &'a [OsString],
    /// What it prints for `--version`.
    version: Vec<u8>,
}

impl<'a> Compiler<'a> {
    /// Asks a compiler for its version, and returns `None` if it cannot be run.
    pub fn identify(command: &'a [OsString]) -> Option<Self> {
        let output = compiler_command(&command[0], command)
            .arg("--version")
            .env("LC_ALL", "C")
            .output()
            .ok()?;
        // Some compilers answer on standard error.
        let version = if output.stdout.is_empty() { output.stderr } else { output.stdout };
        Some(Self { command, version: version.trim_ascii_end().to_vec() })
    }

    pub fn is_gfortran(&self) -> bool {
        self.version.starts_with(b"GNU Fortran")
    }

    /// Returns the directory in the cache that has this compiler's modules.
    fn cached_modules(&self, include: &Path) -> Result<PathBuf> {
        let directory = cache_directory()?.join(self.cache_key(include)?);
        if !is_complete(&directory) {
            self.compile_once(&include.join(SOURCE), &directory)?;
        }
        Ok(directory)
    }

    /// Hashes all that the modules depend on, so that an entry of the cache is never out of date.
    fn cache_key(&self, include: &Path) -> Result<String> {
        let mut hasher = blake3::Hasher::new();
        // Hosts with different processors may share a home, and gfortran's version names none.
        hasher.update(std::env::consts::ARCH.as_bytes());
        hasher.update(&self.version).update(self.command.join(OsStr::new("\0")).as_bytes());
        for path in [SOURCE, "mpif.h"].map(|name| include.join(name)) {
            let explain = |cause| format!("cannot read {}: {cause}", path.display());
            hasher.update(&fs::read(&path).map_err(explain)?);
        }
        Ok(hasher.finalize().to_hex()[..24].into())
    }

    /// Fills `directory`, unless another `mpifort` does so first.
    fn compile_once(&self, source: &Path, directory: &Path) -> Result<()> {
        let cache = directory.parent().expect("the directory is in the cache");
        let unwritable = |cause| {
            let cache = cache.display();
            format!("cannot write in {cache}: {cause}; name another cache in XDG_CACHE_HOME")
        };
        fs::create_dir_all(cache).map_err(unwritable)?;
        // The lock only saves work in a parallel build, so a file system may refuse it. It is the
        // rename that keeps anyone from seeing half of the files.
        let lock = File::create(directory.with_extension("lock")).map_err(unwritable)?;
        let _ = lock.lock();
        if is_complete(directory) {
            return Ok(());
        }
        let scratch = tempfile::tempdir_in(cache).map_err(unwritable)?;
        let output = scratch.path().join("modules");
        fs::create_dir(&output).map_err(unwritable)?;
        self.compile(source, &output)?;
        list_contents(&output).map_err(unwritable)?;
        if !is_complete(directory) {
            // Something that cleans caches may have left a part of the directory.
            let _ = fs::rename(directory, scratch.path().join("stale"));
        }
        match fs::rename(&output, directory) {
            Err(cause) if !is_complete(directory) => Err(unwritable(cause)),
            _ => Ok(()),
        }
    }

    /// Compiles in `directory`, since compilers agree on no flag for where modules go.
    fn compile(&self, source: &Path, directory: &Path) -> Result<()> {
        let program = Path::new(&self.command[0]);
        let absolute = std::path::absolute(program).ok();
        let absolute = absolute.filter(|_| program.as_os_str().as_bytes().contains(&b'/'));
        let mut compile = compiler_command(absolute.as_deref().unwrap_or(program), self.command);
        compile.args(["-w", "-O2", "-fPIC", "-c"]).arg(source);
        run(compile.args(["-o", "modules.o"]), directory)?;
        run(
            Command::new("ar").args(["rcs", &format!("lib{CACHED_LIBRARY}.a"), "modules.o"]),
            directory,
        )
    }
}

fn list_contents(directory: &Path) -> std::io::Result<()> {
    let line = |entry: fs::DirEntry| format!("{}\n", entry.file_name().display());
    let lines: std::io::Result<String> = fs::read_dir(directory)?.map(|it| it.map(line)).collect();
    fs::write(directory.join(CONTENTS), lines?)
}

fn is_complete(directory: &Path) -> bool {
    let contents = fs::read_to_string(directory.join(CONTENTS));
    contents.is_ok_and(|names| names.lines().all(|name| directory.join(name).exists()))
}

/// Returns the directory that the XDG Base Directory Specification gives for caches.
fn cache_directory() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let base = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let base = base.ok_or("there is no cache; name a directory in XDG_CACHE_HOME")?;
    Ok(base.join("convoy/fortran"))
}

/// Runs a step of the build. Its output is kept apart, since a build tool may be reading ours.
fn run(command: &mut Command, directory: &Path) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.current_dir(directory).stdin(Stdio::null()).output();
    let output = output.map_err(|cause| format!("cannot run {program}: {cause}; install it"))?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let beginning = Vec::from_iter(said.lines().take(10)).join("\n");
    Err(format!(
        "{program} failed to build the modules; name a compiler of Fortran 2018 in CONVOY_FC. It \
         said:\n{beginning}"
    ))
}
