//! `mpif.h`, and the sources of the modules `mpi` and `mpi_f08`, from the templates in
//! `bindings/fortran`. The modules hold only interfaces: the routines are in the library.

use std::collections::BTreeMap;

use convoy_abi::Constant;
use convoy_abi::standard::{self, CONSTANTS};
use convoy_signatures::Function;
use convoy_signatures::fortran::{Argument, HANDLES, Intent, Role, Routine, Section};

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../../../fortran/", $name))
    };
}

#[derive(Clone, Copy, PartialEq)]
enum Module {
    Mpi,
    F08,
}

pub fn files(functions: &[Function]) -> [(&'static str, String); 2] {
    let routines: Vec<_> = functions.iter().filter_map(Routine::of).collect();
    let for_each_handle = |text: &str| HANDLES.map(|kind| text.replace("@KIND@", kind)).concat();
    let modules =
        [template!("mpi_types.f90.in"), template!("mpi.f90.in"), template!("mpi_f08.f90.in")]
            .concat()
            .replace("@HANDLE_TYPES@\n", &for_each_handle(template!("handle_type.f90.in")))
            .replace("@HANDLE_OPERATORS@\n", &for_each_handle(template!("handle_operators.f90.in")))
            .replace("@KINDS@\n", template!("kinds.h"))
            .replace("@CONSTANTS@\n", &constants(Module::F08))
            .replace("@MPI_INTERFACES@\n", &interfaces(&routines, Module::Mpi))
            .replace("@F08_INTERFACES@\n", &interfaces(&routines, Module::F08));
    let header = template!("mpif.h.in")
        .replace("@KINDS@\n", template!("kinds.h"))
        .replace("@CONSTANTS@\n", &constants(Module::Mpi));
    [("mpif.h", header), ("modules.f90", modules)]
}

/// Those for `mpif.h` suit both fixed and free form.
fn constants(module: Module) -> String {
    let synonyms =
        [("LONG_LONG_INT", standard::LONG_LONG), ("C_COMPLEX", standard::C_FLOAT_COMPLEX)]
            .map(|(name, value)| Constant { name, c_type: "MPI_Datatype", value: value as i64 });
    let declare = |constant: &Constant| {
        let name = constant.full_name();
        // C's limits on strings count the terminator.
        let value = constant.value - i64::from(name.starts_with("MPI_MAX_"));
        let kind = constant.c_type.strip_prefix("MPI_").filter(|kind| HANDLES.contains(kind));
        let declared = match (constant.c_type, kind) {
            _ if name.starts_with("MPI_T_") || name.starts_with("MPI_F_") => return None,
            (_, Some(kind)) if module == Module::F08 => {
                return Some(format!(
                    "      type(MPI_{kind}), parameter :: {name} = MPI_{kind}({value})\n"
                ));
            }
            ("int", _) | (_, Some(_)) => "integer",
            ("MPI_Offset", _) => "integer(MPI_OFFSET_KIND)",
            _ => return None,
        };
        Some(format!("      {declared} {name}\n      parameter ({name} = {value})\n"))
    };
    CONSTANTS.iter().chain(&synonyms).filter_map(declare).collect()
}

fn interfaces(routines: &[Routine], module: Module) -> String {
    let mut generics = BTreeMap::<String, String>::new();
    for (routine, prefix) in routines.iter().flat_map(|it| [(it, "MPI_"), (it, "PMPI_")]) {
        let Function { name, value, .. } = routine.function;
        let (generic, specific) = match module {
            // `mpif.h`, which the module includes, declares the functions.
            Module::Mpi if !routine.is_in_mpif() || value.is_some() => continue,
            Module::Mpi => (String::new(), name.clone()),
            Module::F08 => {
                let Some(specific) = routine.f08_name() else { continue };
                // Fortran cannot tell two routines apart by the interface of a callback.
                let has_callback = routine.passed().any(|it| matches!(it.role, Role::Callback(_)));
                let name = if has_callback { name } else { name.trim_end_matches("_c") };
                (format!("{prefix}{name}"), specific)
            }
        };
        *generics.entry(generic).or_default() +=
            &interface(routine, &(prefix.to_owned() + &specific), module);
    }
    generics
        .iter()
        .map(|(name, bodies)| format!("  interface {name}\n{bodies}  end interface\n"))
        .collect()
}

fn interface(routine: &Routine, name: &str, module: Module) -> String {
    let mut names: Vec<_> = routine.passed().map(|argument| argument.name.as_str()).collect();
    let mut lines: Vec<_> = routine.passed().map(|it| declaration(routine, it, module)).collect();
    if routine.has_ierror() {
        names.push("ierror");
        let attributes = if module == Module::F08 { ", optional, intent(out)" } else { "" };
        lines.push(format!("integer{attributes} :: ierror"));
    }
    let (opening, closing) = match routine.function.value.as_ref().map(|it| it.plain.as_str()) {
        None => ("subroutine", "subroutine"),
        Some("double @") => ("double precision function", "function"),
        Some(_) => ("integer(8) function", "function"),
    };
    let (names, lines) = (names.join(", "), lines.join("\n      "));
    format!("    {opening} {name}({names})\n      import\n      {lines}\n    end {closing}\n")
}

fn declaration(routine: &Routine, argument: &Argument, module: Module) -> String {
    let Argument { name, role, intent, is_array } = argument;
    let (is_f08, array) = (module == Module::F08, if *is_array { "(*)" } else { "" });
    let outlasts_call = match role {
        Role::Buffer(Section::Staged) => {
            routine.has("request") || routine.function.name.contains("_begin")
        }
        Role::Buffer(_) => true,
        _ => false,
    };
    // Without it gfortran assumes that no later call, such as `MPI_Wait`, touches the buffer.
    let target = if outlasts_call { ", target" } else { "" };
    let (type_name, shape) = match role {
        Role::Buffer(_) | Role::Pointer | Role::Detached if !is_f08 => {
            return format!(
                "!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n      type(*){target} :: {name}(*)"
            );
        }
        Role::Callback(_) if !is_f08 => return format!("external :: {name}"),
        Role::Callback(interface) => return format!("procedure({interface}) :: {name}"),
        Role::Buffer(_) => ("type(*)".into(), "(..)"),
        Role::Pointer | Role::Detached => ("type(c_ptr)".into(), ""),
        Role::Integer(Some(kind)) => (format!("integer(MPI_{kind}_KIND)"), array),
        Role::Handle(kind) if is_f08 => (format!("type(MPI_{kind})"), array),
        Role::Status if is_f08 => ("type(MPI_Status)".into(), array),
        Role::Status if *is_array => ("integer".into(), "(MPI_STATUS_SIZE, *)"),
        Role::Status => ("integer".into(), "(MPI_STATUS_SIZE)"),
        Role::Logical => ("logical".into(), array),
        Role::Ranges => ("integer".into(), "(3, *)"),
        Role::Text => ("character(*)".into(), ""),
        Role::Arguments | Role::Commands => ("character(*)".into(), "(*)"),
        Role::ArgumentTable => ("character(*)".into(), "(count, *)"),
        Role::Integer(None)
        | Role::NarrowAddress
        | Role::Handle(_)
        | Role::Index
        | Role::Length
        | Role::Weights
        | Role::ErrorCodes => ("integer".into(), array),
    };
    let intent = match (intent, role) {
        // The special constants are variables, and programs of `use mpi` are older than intents.
        _ if !is_f08 => "",
        (Intent::In, _) => ", intent(in)",
        (_, Role::Buffer(_) | Role::Status | Role::Weights | Role::ErrorCodes) => "",
        _ if routine.function.name == "Cancel" => ", intent(in)",
        (Intent::Out, _) if !routine.has("flag") || name == "flag" => ", intent(out)",
        // With a flag that is false, the rest keep their values.
        _ => ", intent(inout)",
    };
    let asynchronous = if outlasts_call { ", asynchronous" } else { "" };
    format!("{type_name}{intent}{target}{asynchronous} :: {name}{shape}")
}
