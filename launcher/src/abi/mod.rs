//! Puts Convoy's library in the place of the MPI that a program was built for.
//!
//! It uses `LD_PRELOAD`, since a program's `DT_RPATH` overrides `LD_LIBRARY_PATH`. Where a wrapper
//! such as `nice` or a script starts the MPI program, it uses `LD_AUDIT`, which works without
//! knowing the ABI beforehand.

mod loader;
mod wrapped;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use convoy_abi::{Abi, standard};
use loader::Library;

use crate::{Result, install_prefix, own_path};

type Variables = Vec<(OsString, OsString)>;

/// The variable that carries `--abi` to each host.
pub const ABI_VARIABLE: &str = convoy_bootstrap::wire::ABI_VARIABLE;

const SHMEM_SONAME: &str = "libconvoy_shmem.so.1";
const NO_ASAN_ORDER_CHECK: &str = "verify_asan_link_order=0";

fn abi_by_name(name: &OsStr) -> Result<&'static Abi> {
    let known = name.to_str().and_then(Abi::named);
    known.ok_or_else(|| format!("there is no ABI {name:?}; choose mpich, openmpi or standard"))
}

/// Returns the export that `--abi NAME` stands for.
pub fn export_for_option(name: &OsStr) -> Result<(OsString, Option<OsString>)> {
    abi_by_name(name).map(|abi| (ABI_VARIABLE.into(), Some(abi.name.into())))
}

pub struct Substitution {
    /// The variables to add to a rank's environment.
    pub added: Variables,
    /// No MPI shows in the program, so it may yet start one that runs on another library.
    pub may_load_other_mpi: bool,
}

/// Finds out how a program is made to run on Convoy.
pub fn substitute(
    program: &Path,
    arguments: &[OsString],
    directory: &Path,
    variables: &Variables,
) -> Result<Substitution> {
    let chosen = variable_value(variables, ABI_VARIABLE).filter(|name| !name.is_empty());
    let chosen = chosen.as_deref().map(abi_by_name).transpose()?;
    let linked = find_linked_mpi(&loader::needed_libraries(program, directory, variables), chosen)?;
    let added = match &linked {
        Some(LinkedMpi { abi, aliases, already_loads_convoy: false }) => {
            preload_variables(abi, aliases, variables)?
        }
        Some(_) => Vec::new(),
        // This host's libraries may be missing in a container, or too new for it.
        None if wrapped::starts_container(program, arguments) => Vec::new(),
        None => wrapper_variables(program, arguments, directory, variables)?,
    };
    // A container's program may not see the library that `--abi` preloads.
    Ok(Substitution { added, may_load_other_mpi: linked.is_none() || chosen.is_some() })
}

/// The MPI library that a program links.
struct LinkedMpi {
    abi: &'static Abi,
    /// The other libraries that the program needs: aliases, fallbacks and OpenSHMEM's.
    aliases: Vec<&'static str>,
    /// Whether the loader already resolves all of them to Convoy's libraries.
    already_loads_convoy: bool,
}

fn find_linked_mpi(
    libraries: &[Library],
    chosen: Option<&'static Abi>,
) -> Result<Option<LinkedMpi>> {
    let (mut abi, mut aliases, mut already_loads_convoy) = (chosen, Vec::new(), chosen.is_none());
    for library in libraries {
        let Some(needed) = abi_of(library)? else { continue };
        if let Some(other) = abi.replace(needed).filter(|&other| other != needed) {
            let reason = match chosen {
                Some(_) => "CONVOY_ABI or --abi names",
                None => "it or LD_PRELOAD also needs",
            };
            return Err(format!(
                "it needs {}, of the {} ABI, and {reason} the {} ABI; a process can have only one",
                library.name, needed.name, other.name
            ));
        }
        if library.name == standard::AMBIGUOUS_SONAME {
            refuse_draft_abi(library, chosen.is_some())?;
        }
        aliases.extend(needed.alias(&library.name));
        already_loads_convoy &= library.path.as_deref().is_some_and(is_convoy_library);
    }
    let missing = libraries.iter().filter(|library| library.path.is_none());
    // A makefile links OpenSHMEM with no run path, and perhaps with no MPI.
    if missing.clone().any(|library| library.name == SHMEM_SONAME) {
        abi.get_or_insert(&standard::ABI);
        aliases.push(SHMEM_SONAME);
        already_loads_convoy = false;
    }
    let Some(abi) = abi else { return Ok(None) };
    for fallback in missing.filter_map(|library| abi.fallback(&library.name)) {
        aliases.push(fallback);
        already_loads_convoy = false;
    }
    Ok(Some(LinkedMpi { abi, aliases, already_loads_convoy }))
}

/// Refuses a program that was built for a draft of the standard ABI. The constants compiled into a
/// program cannot be inspected, so the library that it links is checked instead.
fn refuse_draft_abi(Library { name, path }: &Library, is_chosen_by_user: bool) -> Result<()> {
    match path {
        Some(path)
            if is_convoy_library(path) || loader::has_symbol(path, standard::FINAL_SYMBOL) =>
        {
            Ok(())
        }
        Some(path) => Err(format!(
            "it needs {}, which has a draft of the standard ABI; rebuild it with mpicc",
            path.display()
        )),
        None if is_chosen_by_user => Ok(()),
        None => Err(format!(
            "it needs {name}, which is missing and may be a draft of the standard ABI; if it was \
             built with MPICH 5.0, give --abi standard, and otherwise rebuild it with mpicc"
        )),
    }
}

/// Returns the variables for a command that itself links no MPI. The first of its arguments that
/// names an MPI program is taken to be the program that it runs.
fn wrapper_variables(
    wrapper: &Path,
    arguments: &[OsString],
    directory: &Path,
    variables: &Variables,
) -> Result<Variables> {
    let mut audit_variables = wrapped::ld_audit_variables(variables);
    for program in wrapped::executables_in_arguments(arguments, directory, variables) {
        let libraries = loader::needed_libraries(&program, directory, variables);
        audit_variables
            .take_if(|_| libraries.iter().any(|it| wrapped::needs_too_much_static_tls(&it.name)));
        let explain = |problem| format!("it is given {}, and {problem}", program.display());
        match find_linked_mpi(&libraries, None).map_err(explain)? {
            Some(LinkedMpi { already_loads_convoy: true, .. }) => return Ok(Vec::new()),
            Some(_) if wrapped::clears_environment(wrapper, arguments) => {
                let problem = "`env -i` would have that load its own MPI and run as a job of one; \
                    to keep variables from the ranks, give mpiexec -genvnone in its place";
                return Err(explain(problem.into()));
            }
            // `LD_AUDIT` is preferred, since wrappers often set `LD_PRELOAD` themselves.
            Some(LinkedMpi { abi, aliases, .. }) => {
                // The auditor finds only MPI's libraries, and only in its own directory.
                let is_out_of_reach = |&name: &&str| name.contains('/') || name == SHMEM_SONAME;
                if aliases.iter().any(is_out_of_reach)
                    || wrapped::starts_valgrind(wrapper, arguments)
                {
                    audit_variables = None;
                }
                return preload_variables(abi, &aliases, variables)
                    .map(|it| audit_variables.unwrap_or(it));
            }
            None => {}
        }
    }
    Ok(audit_variables.unwrap_or_default())
}

/// Returns the ABI of a library, or `None` if it is not an MPI library.
fn abi_of(Library { name, .. }: &Library) -> Result<Option<&'static Abi>> {
    let abi = Abi::for_library_name(name);
    if abi.is_none() && convoy_abi::is_mpi_library(name) {
        return Err(format!("it needs {name}, whose ABI Convoy lacks; rebuild it with mpicc"));
    }
    Ok(abi)
}

/// Whether a library belongs to any installation of Convoy. Such a library is not replaced, since
/// the user chose it.
fn is_convoy_library(library: &Path) -> bool {
    // Another MPI may be installed in the same prefix, so the path proves nothing.
    loader::has_symbol(library, convoy_abi::MARKER_SYMBOL)
}

/// Returns the variables that make a process use this installation's libraries for `abi`.
fn preload_variables(
    abi: &Abi,
    aliases: &[&'static str],
    variables: &Variables,
) -> Result<Variables> {
    let lib = library_directory()?;
    let names = abi.sonames().chain(aliases.iter().copied());
    let mut libraries = Vec::from_iter(names.map(|name| lib.join(name).into_os_string()));
    if let Some(missing) = libraries.iter().find(|library| !Path::new(library).exists()) {
        let (missing, name) = (missing.display(), abi.name);
        return Err(format!(
            "the {name} ABI needs {missing}; build Convoy with {name} among its ABIS"
        ));
    }
    let main = libraries[0].clone();
    // A profiler that the user preloads must come first, to see the calls.
    libraries.splice(
        ..0,
        variable_value(variables, "LD_PRELOAD").filter(|preloaded| !preloaded.is_empty()),
    );
    Ok(vec![
        ("LD_PRELOAD".into(), libraries.join(OsStr::new(":"))),
        // mpi4py's wheel opens a library by its path.
        ("MPI4PY_LIBMPI".into(), main),
        // AddressSanitizer insists on being loaded first, in case another library replaces
        // `malloc`. Convoy does not replace it, so the check is turned off.
        (
            "ASAN_OPTIONS".into(),
            prepend_to_list(NO_ASAN_ORDER_CHECK.as_ref(), "ASAN_OPTIONS", variables),
        ),
    ])
}

fn library_directory() -> Result<PathBuf> {
    let lib = install_prefix(&own_path()?).join("lib");
    if lib.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)) {
        return Err(format!(
            "LD_PRELOAD cannot name {}; install Convoy in a path with no space or colon",
            lib.display()
        ));
    }
    Ok(lib)
}

/// Returns the colon-separated list in the variable `name`, with `first` moved or added to its
/// front.
fn prepend_to_list(first: &OsStr, name: &str, variables: &Variables) -> OsString {
    let list = variable_value(variables, name).unwrap_or_default();
    let items = list.as_bytes().split(|&byte| byte == b':').map(OsStr::from_bytes);
    let others = items.filter(|&item| !item.is_empty() && item != first);
    Vec::from_iter([first].into_iter().chain(others)).join(OsStr::new(":"))
}

/// Returns the value that a rank will see: the last among `variables`, or else this process's own.
pub fn variable_value(variables: &[(OsString, OsString)], name: &str) -> Option<OsString> {
    let set = variables.iter().rfind(|(other, _)| other == name);
    set.map(|(_, value)| value.clone()).or_else(|| std::env::var_os(name))
}

/// Returns the variables that put Convoy's library for the ABI `name` under any program.
pub fn preload_variables_by_name(name: &OsStr) -> Result<Variables> {
    preload_variables(abi_by_name(name)?, &[], &Variables::new())
}
