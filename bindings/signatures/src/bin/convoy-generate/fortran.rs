//! Generates `mpif.h` and the sources of the modules `mpi` and `mpi_f08`, from the templates in
//! `bindings/fortran`. The modules hold only interfaces: the routines are in the library.
//!
//! Every declaration names its kind, since a flag such as `-fdefault-real-8` changes the default
//! kinds. The sources are the same for all compilers, and are installed, so that `mpifort` can
//! compile them for any that it meets.

use std::collections::BTreeMap;

use convoy_abi::Constant;
use convoy_signatures::Function;
use convoy_signatures::fortran::{Argument, HANDLES, Intent, Module, Role, Routine};

use crate::target::Target;

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../../../fortran/", $name))
    };
}

/// The predefined keys of attributes.
#[rustfmt::skip]
const KEYS: [&str; 13] = [
    "TAG_UB", "IO", "HOST", "WTIME_IS_GLOBAL", "APPNUM", "LASTUSEDCODE", "UNIVERSE_SIZE",
    "WIN_BASE", "WIN_DISP_UNIT", "WIN_SIZE", "WIN_CREATE_FLAVOR", "WIN_MODEL", "FT",
];

const SYNONYMS: [(&str, &str); 2] =
    [("LONG_LONG_INT", "LONG_LONG"), ("C_COMPLEX", "C_FLOAT_COMPLEX")];

pub fn files(target: &Target, functions: &[Function]) -> [(&'static str, String); 2] {
    let routines: Vec<_> = functions.iter().filter_map(Routine::from_function).collect();
    let for_each_handle = |text: &str| HANDLES.map(|kind| text.replace("@KIND@", kind)).concat();
    let modules = [
        template!("compilers.f90.in"),
        template!("mpi_types.f90.in"),
        template!("mpi.f90.in"),
        template!("mpi_f08.f90.in"),
        template!("extensions.f90.in"),
    ]
    .concat()
    .replace("@HANDLE_TYPES@\n", &for_each_handle(template!("handle_type.f90.in")))
    .replace("@HANDLE_OPERATORS@\n", &for_each_handle(template!("handle_operators.f90.in")))
    .replace("@STATUS_FIELDS@\n", &status_fields(target))
    .replace("@CONSTANTS@\n", &constants(target, Module::F08))
    .replace("@MPI_INTERFACES@\n", &interfaces(&routines, Module::Mpi))
    .replace("@F08_INTERFACES@\n", &interfaces(&routines, Module::F08));
    let header = template!("mpif.h.in").replace("@CONSTANTS@\n", &constants(target, Module::Mpi));
    [
        ("mpif.h", fill_shared_placeholders(target, &header)),
        ("convoy_modules.F90", fill_shared_placeholders(target, &modules)),
    ]
}

/// Fills in the placeholders that the header and the modules share.
fn fill_shared_placeholders(target: &Target, text: &str) -> String {
    let fortran_index = |field| (target.constant_value(field) + 1).to_string();
    text.replace("@KINDS@\n", template!("kinds.h.in"))
        .replace("@BLOCKS@\n", target.common_blocks)
        .replace(
            "@PRIVATE@\n",
            if target.common_blocks.contains("CONVOY_SPARE") { PRIVATE_PADDING } else { "" },
        )
        .replace("@STATUS_SIZE@", &target.constant_value("F_STATUS_SIZE").to_string())
        .replace("@SOURCE@", &fortran_index("F_SOURCE"))
        .replace("@TAG@", &fortran_index("F_TAG"))
        .replace("@ERROR@", &fortran_index("F_ERROR"))
}

/// Hides the variables that only pad the common blocks.
const PRIVATE_PADDING: &str = "  private :: CONVOY_SPARE, CONVOY_SPARE_TEXT\n";

fn status_fields(target: &Target) -> String {
    let hidden = |count| match count {
        0 => String::new(),
        _ => format!("    integer(c_int), private :: internal({count})\n"),
    };
    let (before, after) = target.private_status_fields();
    hidden(before) + "    integer(c_int) :: MPI_SOURCE, MPI_TAG, MPI_ERROR\n" + &hidden(after)
}

/// Returns the declarations of the constants. Those for `mpif.h` are valid in both fixed and free
/// source form.
fn constants(target: &Target, module: Module) -> String {
    let handles = target.objects.iter().map(|(handle, _)| handle);
    let constants: Vec<_> = target.constants().iter().copied().chain(handles).collect();
    let synonyms = SYNONYMS.map(|(name, of)| {
        let original = constants.iter().find(|it| it.name == of).expect("every ABI has the type");
        Constant { name, ..**original }
    });
    let declare = |(name, constant): (String, &Constant)| {
        let value = match constant.name {
            // C's limits on strings count the terminator.
            limit if limit.starts_with("MAX_") => constant.value - 1,
            key if KEYS.contains(&key) => constant.value + i64::from(target.fortran_key_offset),
            // MPICH's handles are unsigned in the tables, and Fortran's integers are signed.
            _ => (constant.value as i32).into(),
        };
        let declared = match (constant.c_type, constant.handle_kind()) {
            _ if name.starts_with("MPI_T_") || name.starts_with("MPI_F_") => return None,
            (_, Some(kind)) if module == Module::F08 => {
                return Some(format!(
                    "      type(MPI_{kind}), parameter :: {name} = MPI_{kind}({value})\n"
                ));
            }
            ("int", _) | (_, Some(_)) => "integer(4)",
            ("MPI_Offset", _) => "integer(MPI_OFFSET_KIND)",
            _ => return None,
        };
        Some(format!("      {declared} {name}\n      parameter ({name} = {value})\n"))
    };
    let named = constants.iter().copied().chain(&synonyms).map(|it| (it.full_name(), it));
    named.chain(target.ulfm_constants()).filter_map(declare).collect()
}

fn interfaces(routines: &[Routine], module: Module) -> String {
    let mut generics = BTreeMap::<String, String>::new();
    for (routine, prefix) in
        routines.iter().flat_map(|it| it.function.prefixes().map(|prefix| (it, prefix)))
    {
        let Function { name, return_type, .. } = routine.function;
        let (generic, specific) = match module {
            // `mpif.h`, which the module includes, declares the functions.
            Module::Mpi if !routine.is_in_mpif() || return_type.is_some() => continue,
            Module::Mpi => (String::new(), name.clone()),
            Module::F08 => {
                let Some(specific) = routine.f08_name() else { continue };
                // Fortran cannot tell two routines apart by the interface of a callback.
                let has_callback =
                    routine.passed_arguments().any(|it| matches!(it.role, Role::Callback(_)));
                let name = if has_callback { name } else { name.trim_end_matches("_c") };
                (format!("{prefix}{name}"), specific)
            }
        };
        *generics.entry(generic).or_default() += &interface(routine, prefix, &specific, module);
    }
    generics
        .iter()
        .map(|(name, bodies)| format!("  interface {name}\n{bodies}  end interface\n"))
        .collect()
}

fn interface(routine: &Routine, prefix: &str, name: &str, module: Module) -> String {
    let mut names: Vec<_> =
        routine.passed_arguments().map(|argument| argument.name.as_str()).collect();
    let mut lines: Vec<_> =
        routine.passed_arguments().map(|it| declaration(routine, it, module)).collect();
    if routine.has_ierror() {
        names.push("ierror");
        let attributes = if module == Module::F08 { ", optional, intent(out)" } else { "" };
        lines.push(format!("integer(4){attributes} :: ierror"));
    }
    let (opening, closing) =
        match routine.function.return_type.as_ref().map(|it| it.ordinary.as_str()) {
            None => ("subroutine", "subroutine"),
            Some("double @") => ("real(8) function", "function"),
            Some(_) => ("integer(8) function", "function"),
        };
    // A line may have only 132 characters.
    let names = Vec::from_iter(names.chunks(4).map(|names| names.join(", "))).join(", &\n        ");
    let lines = lines.join("\n      ");
    let binding = match routine.binding_label().filter(|_| module == Module::F08) {
        Some(label) if routine.keeps_buffer() => format!(" bind(C, name='{prefix}{label}')"),
        Some(label) => format!(" BIND_BLOCKING('{prefix}{label}')"),
        None => String::new(),
    };
    format!(
        "    {opening} {prefix}{name}({names}){binding}\n      import\n      {lines}\n    end {closing}\n"
    )
}

fn declaration(routine: &Routine, argument: &Argument, module: Module) -> String {
    let Argument { name, role, intent, is_array } = argument;
    let (is_f08, array) = (module == Module::F08, if *is_array { "(*)" } else { "" });
    let outlasts_call = routine.keeps_address(argument);
    // Without `target`, gfortran assumes that no later call, such as `MPI_Wait`, touches the
    // buffer.
    let target = if outlasts_call { ", target" } else { "" };
    let (type_name, shape) = match role {
        Role::Buffer(_) | Role::Pointer | Role::DetachedAddress if !is_f08 => {
            return format!("ANY_BUFFER {name}\n      type(*){target} :: {name}(*)");
        }
        Role::Callback(_) if !is_f08 => return format!("external :: {name}"),
        Role::Callback(interface) => return format!("procedure({interface}) :: {name}"),
        Role::Buffer(_) => ("type(*)".into(), "(..)"),
        Role::Pointer | Role::DetachedAddress => ("type(c_ptr)".into(), ""),
        Role::Integer(Some(kind)) => (format!("integer(MPI_{kind}_KIND)"), array),
        Role::Handle(kind) if is_f08 => (format!("type(MPI_{kind})"), array),
        Role::Status if is_f08 => ("type(MPI_Status)".into(), array),
        Role::Status if *is_array => ("integer(4)".into(), "(MPI_STATUS_SIZE, *)"),
        Role::Status => ("integer(4)".into(), "(MPI_STATUS_SIZE)"),
        Role::Logical => ("logical(4)".into(), array),
        Role::Ranges => ("integer(4)".into(), "(3, *)"),
        Role::Text => ("character(*)".into(), ""),
        Role::Arguments | Role::Commands => ("character(*)".into(), "(*)"),
        Role::ArgumentTable => ("character(*)".into(), "(count, *)"),
        Role::Integer(None)
        | Role::IntegerAddress
        | Role::Handle(_)
        | Role::Index
        | Role::Length
        | Role::Weights
        | Role::ErrorCodes => ("integer(4)".into(), array),
    };
    let intent = match (intent, role) {
        // `use mpi` declares no intents: the special constants are variables, and its programs
        // predate intents.
        _ if !is_f08 => "",
        (Intent::In, _) => ", intent(in)",
        (_, Role::Buffer(_) | Role::Status | Role::Weights | Role::ErrorCodes) => "",
        _ if routine.function.name == "Cancel" => ", intent(in)",
        (Intent::Out, _) if !routine.has_argument("flag") || name == "flag" => ", intent(out)",
        // When the flag is false, the other outputs keep their values.
        _ => ", intent(inout)",
    };
    let asynchronous = if outlasts_call { ", asynchronous" } else { "" };
    format!("{type_name}{intent}{target}{asynchronous} :: {name}{shape}")
}
