//! `mpi.h`

use std::fmt::Write;

use convoy_abi::standard::CONSTANTS;
use convoy_signatures::Function;

const TEMPLATE: &str = include_str!("../../../mpi.h.in");

pub fn header(functions: &[Function]) -> Result<String, std::fmt::Error> {
    let prototypes = ["MPI_", "PMPI_"].map(|prefix| {
        functions.iter().map(|function| prototype(prefix, function)).collect::<String>()
    });
    Ok(TEMPLATE
        .replace("@CONSTANTS@\n", &constants()?)
        .replace("@PROTOTYPES@\n", &prototypes.join("\n")))
}

fn constants() -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    for group in CONSTANTS.chunk_by(|a, b| a.c_type == b.c_type) {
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
        .value
        .as_ref()
        .map_or_else(|| format!("int {call}"), |value| value.declare(&call, false))
}
