//! The installation, and the programs compiled with it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use super::outcome::Outcome;

pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub fn prefix() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        let prefix = std::env::var_os("CONVOY_PREFIX").map(PathBuf::from).unwrap_or_else(|| {
            Outcome::of(Command::new("make").args(["-C", REPOSITORY, "PROFILE=dev"])).ends(0, &[]);
            Path::new(REPOSITORY).join("build/dev")
        });
        prefix.canonicalize().expect("CONVOY_PREFIX names an installation")
    });
    &PREFIX
}

/// Returns the path of CRIU, which is installed the first time that it is asked for.
pub fn criu() -> &'static str {
    static CRIU: LazyLock<String> = LazyLock::new(|| {
        let output = Command::new(format!("{REPOSITORY}/ci/install-criu")).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    });
    CRIU.trim()
}

/// Compiles `tests/c/NAME.c`, or else `NAME.cpp`, the first time that it is asked for. A name that
/// begins with `shmem_` is that of an OpenSHMEM program.
pub fn program(name: &'static str) -> PathBuf {
    static BUILT: Mutex<BTreeMap<&str, Arc<OnceLock<PathBuf>>>> = Mutex::new(BTreeMap::new());
    let slot = BUILT.lock().unwrap().entry(name).or_default().clone();
    slot.get_or_init(|| compile(name)).clone()
}

fn compile(name: &str) -> PathBuf {
    let source = |extension| PathBuf::from(format!("{REPOSITORY}/tests/c/{name}.{extension}"));
    let (compiler, source) = match source("c") {
        c if name.starts_with("shmem_") => ("bin/oshcc", c),
        c if c.exists() => ("bin/mpicc", c),
        _ => ("bin/mpicxx", source("cpp")),
    };
    let binary = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("program-{name}"));
    let mut command = Command::new(prefix().join(compiler));
    command.args(["-Wall", "-Werror", "-O1", "-g", "-pthread", "-o"]).args([&binary, &source]);
    command.arg("-lm");
    Outcome::of(&mut command).prints("");
    binary
}
