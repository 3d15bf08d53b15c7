//! Generates `mpi.h`.

use std::fmt::Write;

use convoy_abi::Constant;
use convoy_signatures::Function;

use crate::target::Target;

const TEMPLATE: &str = include_str!("../../../mpi.h.in");

/// Returns the text of `mpi.h`. `compat` holds the functions that MPICH and Open MPI have and the
/// standard ABI lacks.
pub fn header(
    target: &Target,
    functions: &[Function],
    compat: &[Function],
) -> Result<String, std::fmt::Error> {
    let is_standard = *target.abi == convoy_abi::standard::ABI;
    let conversions = if is_standard { conversions(compat)? } else { String::new() };
    let (extensions, functions): (Vec<_>, Vec<_>) =
        functions.iter().cloned().partition(|function| function.is_extension);
    let define = |(name, constant): (_, &Constant)| format!("#define {name} {}\n", constant.value);
    let ulfm = String::from_iter(target.ulfm_constants().map(define)) + "\n";
    Ok(TEMPLATE
        .replace("@ABI@", target.abi.name)
        .replace("@TYPES@\n", target.c_types)
        .replace("@STATUS_FIELDS@\n", &status_fields(target))
        .replace("@CONSTANTS@\n", &constants(target)?)
        .replace("@PROTOTYPES@\n", &prototypes(&functions))
        .replace("@ULFM@\n", &(ulfm + &prototypes(&extensions)))
        .replace("@BEYOND@\n", &(prototypes(compat) + &conversions)))
}

fn status_fields(target: &Target) -> String {
    let hidden =
        |count| if count > 0 { format!("    int MPI_internal[{count}];\n") } else { String::new() };
    let (before, after) = target.private_status_fields();
    hidden(before) + "    int MPI_SOURCE;\n    int MPI_TAG;\n    int MPI_ERROR;\n" + &hidden(after)
}

/// Returns macros that turn `MPI_Comm_c2f` and the like into functions of the standard ABI, so that
/// a program which converts handles needs no other symbols.
fn conversions(compat: &[Function]) -> Result<String, std::fmt::Error> {
    let mut text = String::from("\n/* A Fortran handle is the handle's integer. */\n");
    for Function { name, .. } in compat.iter().filter(|function| function.return_type.is_some()) {
        let standard = name.replace("_c2f", "_toint").replace("_f2c", "_fromint");
        writeln!(text, "#define MPI_{name} MPI_{standard}\n#define PMPI_{name} PMPI_{standard}")?;
    }
    Ok(text)
}

fn constants(target: &Target) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    for (handle, symbol) in &target.objects {
        writeln!(text, "extern struct ompi_predefined_t {symbol};")?;
        writeln!(text, "#define {} (({})(void *)&{symbol})", handle.full_name(), handle.c_type)?;
    }
    for group in target.constants().chunk_by(|a, b| a.c_type == b.c_type) {
        for constant in group {
            let (name, value) = (constant.full_name(), constant.value);
            match constant.c_type {
                "int" if value < 0 => writeln!(text, "#define {name} ({value})"),
                "int" => writeln!(text, "#define {name} {value}"),
                c_type if value < 0 => writeln!(text, "#define {name} (({c_type}){value})"),
                c_type => writeln!(text, "#define {name} (({c_type}){value:#x})"),
            }?;
        }
        text.push('\n');
    }
    Ok(text)
}

fn prototypes(functions: &[Function]) -> String {
    let with =
        |which: usize| functions.iter().map(|it| prototype(it.prefixes()[which], it)).collect();
    [0, 1].map::<_, String>(with).join("\n")
}

fn prototype(prefix: &str, function: &Function) -> String {
    let declared = function.parameters.iter().filter_map(|parameter| {
        Some(parameter.c.as_ref()?.declare(&parameter.c_name(), function.large))
    });
    let mut parameters: Vec<_> = declared.collect();
    // Stable Rust cannot define a variadic function, and this one ignores what is passed.
    if function.name == "Pcontrol" {
        parameters.push("...".into());
    }
    let parameters = if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
    let call = format!("{prefix}{}({parameters});\n", function.name);
    function
        .return_type
        .as_ref()
        .map_or_else(|| format!("int {call}"), |value| value.declare(&call, false))
}
