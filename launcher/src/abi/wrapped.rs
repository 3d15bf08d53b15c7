//! Handles a command that links no MPI library itself, such as `nice ./program`, a script or an
//! interpreter.
//!
//! The auditor (`auditor.c`) is an `LD_AUDIT` library, which substitutes Convoy's libraries when a
//! process loads an MPI.

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::variable_value;
use super::{Variables, library_directory};

/// The limit on how many executables in a wrapper's arguments are checked for an MPI library. There
/// is a limit because each check runs the dynamic loader in a new process.
const MAX_INSPECTED_PROGRAMS: usize = 16;

const CONTAINER_RUNTIMES: &str =
    "apptainer singularity ch-run enroot shifter sarus podman podman-hpc docker udocker";

const AUDITOR: &str = "libconvoy_auditor.so";
/// The auditor is used only with this version of glibc or a later one. In older versions, setting
/// `LD_AUDIT` slows down every call from one shared library to another.
const MIN_GLIBC: [u32; 2] = [2, 35];
/// Reserves static thread-local storage. With an auditor, the loader sizes that storage before it
/// knows the program's libraries, and allocators such as jemalloc need 3 KiB of it.
const STATIC_TLS_TUNABLE: &str = "glibc.rtld.optional_static_tls=8192";

/// Returns the executables that a wrapper's arguments name, including those in the text given to
/// `sh -c`.
pub fn executables_in_arguments(
    arguments: &[OsString],
    directory: &Path,
    variables: &Variables,
) -> Vec<PathBuf> {
    let path = variable_value(variables, "PATH").unwrap_or_default();
    let find = |word: &[u8]| {
        let places = std::env::split_paths(&path).filter(|_| !word.contains(&b'/'));
        let files = places.chain([PathBuf::new()]);
        files
            .map(|place| directory.join(place).join(OsStr::from_bytes(word)))
            .find(|file| file.is_file() && access(file, Access::EXEC_OK).is_ok())
    };
    let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b";&|()".contains(byte);
    let words = arguments.iter().flat_map(|argument| argument.as_bytes().split(is_separator));
    let words = words.filter(|word| word.first().is_some_and(|&first| first != b'-'));
    words.filter_map(find).take(MAX_INSPECTED_PROGRAMS).collect()
}

fn command_line(wrapper: &Path, arguments: &[OsString]) -> String {
    format!("{} {}", wrapper.display(), arguments.join(" ".as_ref()).display())
}

/// Whether a command, or one that it wraps, is a container runtime.
pub fn starts_container(wrapper: &Path, arguments: &[OsString]) -> bool {
    starts_any(CONTAINER_RUNTIMES, wrapper, arguments)
}

/// Whether a command, or one that it wraps, is Valgrind, which an auditor blinds to the heap.
pub fn starts_valgrind(wrapper: &Path, arguments: &[OsString]) -> bool {
    starts_any("valgrind", wrapper, arguments)
}

fn starts_any(names: &str, wrapper: &Path, arguments: &[OsString]) -> bool {
    let is_named = |word: &str| names.split(' ').any(|name| Path::new(word).ends_with(name));
    command_line(wrapper, arguments).split_whitespace().any(is_named)
}

/// Whether a command has `env -i` in it, which would drop the variables that swap the libraries.
pub fn clears_environment(wrapper: &Path, arguments: &[OsString]) -> bool {
    let line = command_line(wrapper, arguments);
    let words = Vec::from_iter(line.split_whitespace());
    let clears = |pair: &[&str]| {
        Path::new(pair[0]).ends_with("env")
            && ["-i", "-", "--ignore-environment"].contains(&pair[1])
    };
    // If the command mentions `LD_AUDIT` or `LD_PRELOAD`, it may set them again after `env -i`, so
    // it is not counted as clearing them.
    words.windows(2).any(clears) && !line.contains("LD_AUDIT") && !line.contains("LD_PRELOAD")
}

/// Returns the variables that make the dynamic loader substitute the libraries through `auditor.c`,
/// or `None` if glibc is too old or the auditor is not installed.
pub fn ld_audit_variables(variables: &Variables) -> Option<Variables> {
    let auditor = library_directory().ok()?.join(AUDITOR).into_os_string();
    if glibc_version()?[..] < MIN_GLIBC[..] || !Path::new(&auditor).exists() {
        return None;
    }
    let prepend =
        |name: &str, first: &OsStr| (name.into(), super::prepend_to_list(first, name, variables));
    Some(vec![
        prepend("LD_AUDIT", &auditor),
        prepend("GLIBC_TUNABLES", STATIC_TLS_TUNABLE.as_ref()),
    ])
}

/// Whether a library has more thread-local storage than the loader reserves when it has an auditor.
pub fn needs_too_much_static_tls(library: &str) -> bool {
    ["libtsan.", "liblsan.", "libclang_rt."].iter().any(|start| library.starts_with(start))
}

fn glibc_version() -> Option<Vec<u32>> {
    // SAFETY: `gnu_get_libc_version` returns a constant string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    version.to_str().ok()?.split('.').map(|number| number.parse().ok()).collect()
}
