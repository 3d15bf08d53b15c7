//! Words a stack from the point of view of the program's author.

use std::collections::BTreeSet;

use crate::text::matches_name;

/// The libraries whose insides tell that author nothing, by their names up to a dot or a dash.
const RUNTIME_LIBRARIES: &str = "libmpi libmpi_* libmpich* libmpifort* libconvoy* libfabric libibverbs \
    ld libc libm libpthread libgcc_s libstdc++ libgfortran libgomp libomp libiomp5";
/// The same for Rust code, which is linked into a program.
const RUNTIME_RUST_PATHS: &str = "std:: core:: alloc:: convoy:: convoy_ mio:: rustix::";
/// The frames outside these are the same in every program.
const MAIN_FUNCTIONS: [&str; 2] = ["main", "MAIN__"];
const FRAMES_SHOWN: usize = 16;
const MAX_NAME_CHARS: usize = 120;

#[derive(Clone, PartialEq)]
pub struct Frame {
    /// The function, or the file's name if that has no symbol for it.
    pub function: String,
    /// The source file and the line, as in `solver.c:88`.
    pub line: Option<String>,
    pub is_runtime: bool,
}

impl Frame {
    pub fn outside_program(function: &str) -> Self {
        Self { function: function.into(), line: None, is_runtime: true }
    }
}

pub fn is_runtime_library(file_name: &str) -> bool {
    let stem = file_name.split(['.', '-']).next().unwrap_or_default();
    RUNTIME_LIBRARIES.split_whitespace().any(|pattern| matches_name(pattern, stem))
}

pub fn is_runtime_function(name: &str) -> bool {
    // A C++ function's name has its parameters, and a C function's has no path.
    let is_rust = name.contains("::") && !name.contains('(');
    let has_path = |start| name.trim_start_matches('<').starts_with(start);
    name == "_start" || has_path("std::") || is_rust && RUNTIME_RUST_PATHS.split(' ').any(has_path)
}

pub fn is_system_header(path: &str) -> bool {
    path.starts_with("/usr/include/") || path.contains("/include/c++/")
}

/// Describes the threads that are in the program's code, or else the first. Convoy's own threads
/// and OpenMP's idle ones are thus left out.
pub fn describe_threads(threads: Vec<Vec<Frame>>) -> Vec<String> {
    let is_in_program = |frames: &&Vec<Frame>| frames.iter().any(|frame| !frame.is_runtime);
    let first = threads.first().filter(|_| !threads.iter().any(|it| is_in_program(&it)));
    let shown = threads.iter().filter(is_in_program).chain(first);
    BTreeSet::from_iter(shown.map(|frames| describe(frames))).into_iter().collect()
}

/// Returns a line such as `solver.c:88 in MPI_Allreduce`, and then one for each of the program's
/// frames. `frames` has the innermost first.
pub fn describe(frames: &[Frame]) -> String {
    let is_own = |frame: &Frame| !frame.is_runtime;
    let with_line = frames.iter().position(|frame| is_own(frame) && frame.line.is_some());
    let Some(caller) = with_line.or_else(|| frames.iter().position(is_own)) else {
        return format!("in {}", frames.first().map_or("??".into(), name));
    };
    let callee = name(&frames[caller.saturating_sub(1)]);
    let headline = match &frames[caller].line {
        Some(line) => format!("{line} in {callee}"),
        None => format!("in {callee}"),
    };
    let main = frames.iter().position(|frame| MAIN_FUNCTIONS.contains(&&*frame.function));
    let mut own = Vec::from_iter(
        frames[..main.map_or(frames.len(), |it| it + 1)].iter().filter(|it| is_own(it)),
    );
    own.dedup();
    let mut lines = vec![headline];
    lines.extend(own.iter().take(FRAMES_SHOWN).map(|frame| match &frame.line {
        Some(line) => format!("{} at {line}", name(frame)),
        None => name(frame),
    }));
    lines.extend((own.len() > FRAMES_SHOWN).then(|| "...".into()));
    let printable = |line: String| line.replace(char::is_control, "?");
    Vec::from_iter(lines.into_iter().map(printable)).join("\n      ")
}

/// Returns the name by which the program knows a function.
fn name(frame: &Frame) -> String {
    // Convoy's `MPI_` and `PMPI_` symbols both jump to a function called `enter_MPI_...`.
    let entered = frame.function.rsplit_once("::enter_").map(|(_, name)| name);
    let name = entered.or(frame.function.strip_prefix(['P', 'p']));
    let name = name.filter(|it| it.starts_with("MPI") || it.starts_with("mpi_"));
    // gfortran calls a module's procedure `__MODULE_MOD_NAME`.
    let procedure =
        frame.function.strip_prefix("__").and_then(|it| Some(it.split_once("_MOD_")?.1));
    name.or(procedure).unwrap_or(&frame.function).chars().take(MAX_NAME_CHARS).collect()
}
