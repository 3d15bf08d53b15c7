//! `ompi_info` and `mpichversion`, for scripts that ask them what the MPI on `PATH` can do.
//!
//! The lines have the peers' shapes and Convoy's facts. Where a script looks for the peer's version,
//! it finds Convoy's name.

use std::ffi::OsString;
use std::path::PathBuf;

use convoy_abi::standard;
use convoy_core::mca::{Component, ParameterEntry, Registry};
use lexopt::prelude::*;

use super::{Options, choose, loaded_registry, render};
use crate::{Result, VERSION, answer, own_path, prefix_of};

const OMPI_USAGE: &str = "\
Usage: ompi_info [--parsable] [--all] [--config] [--version] [--arch] [--hostname]
                 [--path NAME|all] [--param FRAMEWORK COMPONENT] [--level N]

This is Convoy, which answers in the form of Open MPI's command. `convoy info` says more.";

const MPICH_USAGE: &str = "\
Usage: mpichversion [--version] [--date] [--device] [--configure] [--cc] [--cxx] [--f77] [--fc]

This is Convoy, which answers in the form of MPICH's command. `convoy info` says more.";

/// The names that `--path` takes, and where each is below the prefix.
const PATHS: [(&str, &str); 10] = [
    ("prefix", ""),
    ("exec_prefix", ""),
    ("bindir", "/bin"),
    ("libdir", "/lib"),
    ("incdir", "/include"),
    ("pkglibdir", "/lib/convoy"),
    ("mandir", "/share/man"),
    ("datarootdir", "/share"),
    ("datadir", "/share"),
    ("sysconfdir", "/etc"),
];

/// What Open MPI gives as parameters, and scripts ask before they pass a GPU's buffer.
const NO_GPU: [&str; 3] =
    ["opal_built_with_cuda_support", "mpi_built_with_cuda_support", "opal_built_with_rocm_support"];

/// One fact, for people and for `--parsable`.
struct Line {
    label: String,
    key: String,
    value: String,
}

fn line(label: impl Into<String>, key: impl Into<String>, value: impl ToString) -> Line {
    Line { label: label.into(), key: key.into(), value: value.to_string() }
}

#[derive(Default)]
struct Questions {
    parsable: bool,
    all: bool,
    help: bool,
    version: bool,
    config: bool,
    arch: bool,
    hostname: bool,
    paths: Vec<String>,
    parameters: Options,
}

fn parse(arguments: &[OsString]) -> Result<Questions, lexopt::Error> {
    // Open MPI's long options take one dash too.
    let doubled = arguments.iter().map(|word| match word.to_str() {
        Some(text) if text.len() > 2 && text.starts_with('-') && !text.starts_with("--") => {
            format!("-{text}").into()
        }
        _ => word.clone(),
    });
    let (mut asked, mut parser) = (Questions::default(), lexopt::Parser::from_args(doubled));
    while let Some(argument) = parser.next()? {
        match argument {
            Long("parsable" | "parseable") => asked.parsable = true,
            Long("pretty-print") => asked.parsable = false,
            Long("all") | Short('a') => asked.all = true,
            Long("help") | Short('h') => asked.help = true,
            Long("version") | Short('V') => asked.version = true,
            Long("config") | Short('c') => asked.config = true,
            Long("arch") => asked.arch = true,
            Long("hostname") => asked.hostname = true,
            Long("path") => asked.paths.push(parser.value()?.string()?),
            Long("param" | "params") => asked.parameters.read_name(&mut parser)?,
            Long("level") | Short('l') => asked.parameters.read_level(&mut parser)?,
            // Convoy hides no parameter.
            Long("internal") => {}
            _ => return Err(argument.unexpected()),
        }
    }
    Ok(asked)
}

pub fn ompi_info(arguments: &[OsString]) -> Result<u8> {
    let mut asked = parse(arguments).map_err(|error| format!("{error}\n\n{OMPI_USAGE}"))?;
    if asked.help {
        return answer(OMPI_USAGE);
    } else if asked.version {
        return answer(format!("Convoy v{VERSION}"));
    }
    let (registry, prefix) = (loaded_registry()?, prefix()?);
    let is_narrowed = asked.arch
        || asked.hostname
        || !asked.paths.is_empty()
        || !asked.parameters.names.is_empty();
    let is_whole = asked.all || !(is_narrowed || asked.config);
    if asked.all {
        asked.paths.push("all".into());
        asked.parameters.names.push(String::new());
    }

    let mut lines = Vec::new();
    if is_whole {
        lines.extend(identity());
        asked.paths.insert(0, "prefix".into());
    }
    if let Some(unknown) =
        asked.paths.iter().find(|name| *name != "all" && PATHS.iter().all(|(it, _)| it != name))
    {
        return Err(format!("there is no path `{unknown}`; `--path all` lists them"));
    }
    for (name, below) in PATHS {
        if asked.paths.iter().any(|wanted| wanted == name || wanted == "all") {
            let label = name[..1].to_uppercase() + &name[1..];
            lines.push(line(label, format!("path:{name}"), format!("{}{below}", prefix.display())));
        }
    }
    if is_whole || asked.arch {
        let architecture = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
        lines.push(line("Configured architecture", "config:arch", architecture));
    }
    if asked.hostname {
        lines.push(line("Configure host", "config:host", "unknown"));
    }
    if is_whole || asked.config {
        lines.extend(features()?);
    }
    if is_whole {
        lines.extend(components(registry, asked.parsable));
    }
    lines.extend(parameters(registry, &asked));
    let show = |Line { label, key, value }| match asked.parsable {
        true if value.contains(':') => format!("{key}:\"{value}\""),
        true => format!("{key}:{value}"),
        false => format!("{label:>24}: {value}"),
    };
    answer(Vec::from_iter(lines.into_iter().map(show)).join("\n"))
}

fn prefix() -> Result<PathBuf> {
    Ok(prefix_of(&own_path()?).into())
}

fn identity() -> [Line; 4] {
    let (name, api) = (format!("Convoy {VERSION}"), [standard::VERSION, standard::SUBVERSION]);
    [
        line("Package", "package", &name),
        line("Open MPI", "ompi:version:full", &name),
        line("MPI API", "mpi-api:version:full", format!("{}.{}.0", api[0], api[1])),
        line("Ident string", "ident", &name),
    ]
}

/// The compiler that a wrapper would run now.
fn compiler(wrapper: &str) -> Result<String> {
    let mut command = std::process::Command::new(own_path()?);
    let output = command.args([wrapper, "--showme:command"]).output();
    let output = output.map_err(|cause| format!("cannot run `convoy {wrapper}`: {cause}"))?;
    let name = String::from_utf8_lossy(output.stdout.trim_ascii());
    Ok(if output.status.success() { name.into() } else { "none".into() })
}

fn features() -> Result<Vec<Line>> {
    let include = prefix()?.join("include");
    let has = |file| if include.join(file).exists() { "yes" } else { "no" };
    Ok(vec![
        line("C bindings", "bindings:c", has("mpi.h")),
        line("C++ bindings", "bindings:cxx", "no"),
        line("Fort mpif.h", "bindings:mpif.h", has("mpif.h")),
        line("Fort use mpi", "bindings:use_mpi", has("mpi.mod")),
        line("Fort use mpi_f08", "bindings:use_mpi_f08", has("mpi_f08.mod")),
        line("Java bindings", "bindings:java", "no"),
        line("C compiler", "compiler:c:command", compiler("cc")?),
        line("C++ compiler", "compiler:cxx:command", compiler("c++")?),
        line("Fort compiler", "compiler:fortran:command", compiler("fortran")?),
        line("C profiling", "option:profiling:c", "yes"),
        line("Thread support", "option:threads", "posix (MPI_THREAD_MULTIPLE: yes)"),
        line("Heterogeneous support", "options:heterogeneous", "no"),
        line("IPv6 support", "options:ipv6", "yes"),
        line("Fault Tolerance support", "options:ft_support", "no"),
    ])
}

fn components(registry: &Registry, parsable: bool) -> impl Iterator<Item = Line> {
    let named = render::distinct(registry).into_iter().filter(|(it, _)| !it.name.is_empty());
    named.map(move |(Component { framework, name, .. }, _)| {
        let value = match parsable {
            true => format!("component:{VERSION}"),
            false => format!("{name} (Component v{VERSION})"),
        };
        line(format!("MCA {framework}"), format!("mca:{framework}:{name}:version"), value)
    })
}

/// A component that Convoy lacks has none, which is how scripts find that out.
fn parameters(registry: &Registry, asked: &Questions) -> Vec<Line> {
    let owners = registry.components();
    let describe = |framework: &str, component: &str, name: &str, value: String| {
        let component = if component.is_empty() { "base" } else { component };
        let key = format!("mca:{framework}:{component}:param:{name}:value");
        let sentence = || format!("parameter \"{name}\" (current value: \"{value}\")");
        let shown = if asked.parsable { value.clone() } else { sentence() };
        line(format!("MCA {framework} {component}"), key, shown)
    };
    let mut lines = Vec::new();
    for wanted in &asked.parameters.names {
        let only = Options { names: vec![wanted.clone()], ..asked.parameters };
        for entry in choose(registry, &only).unwrap_or_default() {
            let ParameterEntry { declared, component, .. } = entry;
            let (owner, value) = (&owners[component], render::value(&entry));
            lines.push(describe(owner.framework, owner.name, declared.name, value));
        }
        for name in NO_GPU.iter().filter(|name| name.starts_with(wanted.trim_end_matches("base"))) {
            let framework = name.split('_').next().unwrap_or_default();
            lines.push(describe(framework, "", name, "false".into()));
        }
    }
    lines
}

pub fn mpichversion(arguments: &[OsString]) -> Result<u8> {
    let registry = loaded_registry()?;
    let btls = render::distinct(registry).into_iter().filter(|(it, _)| it.framework == "btl");
    let btls = Vec::from_iter(btls.map(|(it, _)| it.name).filter(|name| !name.is_empty()));
    let facts = [
        ("version", "v", "Version", format!("Convoy {VERSION}")),
        ("date", "D", "Release date", "unknown".into()),
        ("device", "d", "Device", format!("convoy:{}", btls.join(","))),
        ("configure", "c", "configure", format!("--prefix={}", prefix()?.display())),
        ("cc", "cc", "CC", compiler("cc")?),
        ("cxx", "cxx", "CXX", compiler("c++")?),
        ("f77", "f77", "F77", compiler("fortran")?),
        ("fc", "fc", "FC", compiler("fortran")?),
    ];
    let mut chosen = if arguments.is_empty() { Vec::from_iter(&facts) } else { Vec::new() };
    for argument in arguments {
        let word = argument.to_string_lossy();
        let name = word.strip_prefix('-').unwrap_or_default().trim_start_matches('-');
        match facts.iter().find(|(long, short, ..)| [long, short].contains(&&name)) {
            Some(fact) => chosen.push(fact),
            None if ["help", "h"].contains(&name) => return answer(MPICH_USAGE),
            None => return Err(format!("there is no option `{word}`\n\n{MPICH_USAGE}")),
        }
    }
    let show = |(_, _, label, value): &(_, _, &str, String)| {
        format!("{:20}{value}", format!("MPICH {label}:"))
    };
    answer(Vec::from_iter(chosen.into_iter().map(show)).join("\n"))
}
