//! `ompi_info` and `mpichversion`, for scripts that ask them what the MPI on `PATH` can do.
//!
//! The output has the format of Open MPI's and MPICH's commands, and describes Convoy. Where a
//! script looks for their version, it finds Convoy's name.

use std::ffi::OsString;
use std::path::PathBuf;

use convoy_abi::standard;
use convoy_core::mca::{Component, ParameterEntry, Registry};
use convoy_launcher::{Result, install_prefix, own_path};
use lexopt::prelude::*;

use super::filter::{Filter, matching_parameters, registry_with_plugins};
use super::render;
use crate::arguments::{ParseStop, Parser, parse_and_run, unexpected};
use crate::output::{VERSION, print_line};

const OMPI_USAGE: &str = "\
Usage: ompi_info [--parsable] [--all] [--config] [--version] [--arch] [--hostname]
                 [--path NAME|all] [--param FRAMEWORK COMPONENT] [--level N]

This is Convoy, which answers in the form of Open MPI's command. `convoy info` says more.";

const MPICH_USAGE: &str = "\
Usage: mpichversion [--version] [--date] [--device] [--configure] [--cc] [--cxx] [--f77] [--fc]

This is Convoy, which answers in the form of MPICH's command. `convoy info` says more.";

/// The names that `--path` takes, each with its directory below the prefix.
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

/// Open MPI's parameters that scripts query before they pass a GPU buffer. Each is reported as
/// true, since no build lacks the components.
const GPU_SUPPORT_PARAMETERS: [&str; 3] =
    ["opal_built_with_cuda_support", "mpi_built_with_cuda_support", "opal_built_with_rocm_support"];

/// One line of `ompi_info`'s output. `label` begins the readable form, and `key` the `--parsable`
/// one.
struct Line {
    label: String,
    key: String,
    value: String,
}

fn line(label: impl Into<String>, key: impl Into<String>, value: impl ToString) -> Line {
    Line { label: label.into(), key: key.into(), value: value.to_string() }
}

#[derive(Default)]
struct OmpiInfoOptions {
    parsable: bool,
    all: bool,
    version: bool,
    config: bool,
    arch: bool,
    hostname: bool,
    paths: Vec<String>,
    parameters: Filter,
}

fn parse(parser: &mut Parser) -> Result<OmpiInfoOptions, ParseStop> {
    let mut options = OmpiInfoOptions::default();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("parsable" | "parseable") => options.parsable = true,
            Long("pretty-print") => options.parsable = false,
            Long("all") | Short('a') => options.all = true,
            Long("version") | Short('V') => options.version = true,
            Long("config") | Short('c') => options.config = true,
            Long("arch") => options.arch = true,
            Long("hostname") => options.hostname = true,
            Long("path") => options.paths.push(parser.value()?.string()?),
            Long("param" | "params") => options.parameters.parse_param_option(parser)?,
            Long("level") | Short('l') => options.parameters.parse_level_option(parser)?,
            // Convoy hides no parameter.
            Long("internal") => {}
            other => return Err(unexpected(other)),
        }
    }
    Ok(options)
}

pub fn ompi_info(arguments: &[OsString]) -> Result<u8> {
    // Open MPI's long options take one dash too.
    let doubled = arguments.iter().map(|word| match word.to_str() {
        Some(text) if text.len() > 2 && text.starts_with('-') && !text.starts_with("--") => {
            format!("-{text}").into()
        }
        _ => word.clone(),
    });
    parse_and_run(&Vec::from_iter(doubled), OMPI_USAGE, parse, show_ompi_info)
}

fn show_ompi_info(mut options: OmpiInfoOptions) -> Result<u8> {
    if options.version {
        return print_line(format!("Convoy v{VERSION}"));
    }
    let (registry, prefix) = (registry_with_plugins()?, prefix()?);
    let is_narrowed = options.arch
        || options.hostname
        || !options.paths.is_empty()
        || !options.parameters.names.is_empty();
    let shows_everything = options.all || !(is_narrowed || options.config);
    if options.all {
        options.paths.push("all".into());
        options.parameters.names.push(String::new());
    }

    let mut lines = Vec::new();
    if shows_everything {
        lines.extend(version_lines());
        options.paths.insert(0, "prefix".into());
    }
    if let Some(unknown) =
        options.paths.iter().find(|name| *name != "all" && PATHS.iter().all(|(it, _)| it != name))
    {
        return Err(format!("there is no path `{unknown}`; `--path all` lists them"));
    }
    for (name, below) in PATHS {
        if options.paths.iter().any(|wanted| wanted == name || wanted == "all") {
            let label = name[..1].to_uppercase() + &name[1..];
            lines.push(line(label, format!("path:{name}"), format!("{}{below}", prefix.display())));
        }
    }
    if shows_everything || options.arch {
        let architecture = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
        lines.push(line("Configured architecture", "config:arch", architecture));
    }
    if options.hostname {
        lines.push(line("Configure host", "config:host", "unknown"));
    }
    if shows_everything || options.config {
        lines.extend(features()?);
    }
    if shows_everything {
        lines.extend(components(registry, options.parsable));
    }
    lines.extend(parameters(registry, &options));
    let show = |Line { label, key, value }| match options.parsable {
        true if value.contains(':') => format!("{key}:\"{value}\""),
        true => format!("{key}:{value}"),
        false => format!("{label:>24}: {value}"),
    };
    print_line(Vec::from_iter(lines.into_iter().map(show)).join("\n"))
}

fn prefix() -> Result<PathBuf> {
    Ok(install_prefix(&own_path()?).into())
}

fn version_lines() -> [Line; 4] {
    let (name, api) = (format!("Convoy {VERSION}"), [standard::VERSION, standard::SUBVERSION]);
    [
        line("Package", "package", &name),
        line("Open MPI", "ompi:version:full", &name),
        line("MPI API", "mpi-api:version:full", format!("{}.{}.0", api[0], api[1])),
        line("Ident string", "ident", &name),
    ]
}

/// Returns the name of the compiler that a wrapper would run now.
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
        line("Fort use mpi", "bindings:use_mpi", has("convoy_modules.F90")),
        line("Fort use mpi_f08", "bindings:use_mpi_f08", has("convoy_modules.F90")),
        line("Java bindings", "bindings:java", "no"),
        line("C compiler", "compiler:c:command", compiler("cc")?),
        line("C++ compiler", "compiler:cxx:command", compiler("c++")?),
        line("Fort compiler", "compiler:fortran:command", compiler("fortran")?),
        line("C profiling", "option:profiling:c", "yes"),
        line("Thread support", "option:threads", "posix (MPI_THREAD_MULTIPLE: yes)"),
        line("Heterogeneous support", "options:heterogeneous", "no"),
        line("IPv6 support", "options:ipv6", "yes"),
        line("Fault Tolerance support", "options:ft_support", "yes"),
    ])
}

fn components(registry: &Registry, parsable: bool) -> impl Iterator<Item = Line> {
    let named =
        render::distinct_components(registry).into_iter().filter(|(it, _)| !it.name.is_empty());
    named.map(move |(Component { framework, name, .. }, _)| {
        let value = match parsable {
            true => format!("component:{VERSION}"),
            false => format!("{name} (Component v{VERSION})"),
        };
        line(format!("MCA {framework}"), format!("mca:{framework}:{name}:version"), value)
    })
}

/// Returns a line for each parameter that was asked for. A component that Convoy lacks yields no
/// lines, which is how scripts detect its absence.
fn parameters(registry: &Registry, options: &OmpiInfoOptions) -> Vec<Line> {
    let owners = registry.components();
    let describe = |framework: &str, component: &str, name: &str, value: String| {
        let component = if component.is_empty() { "base" } else { component };
        let key = format!("mca:{framework}:{component}:param:{name}:value");
        let sentence = || format!("parameter \"{name}\" (current value: \"{value}\")");
        let shown = if options.parsable { value.clone() } else { sentence() };
        line(format!("MCA {framework} {component}"), key, shown)
    };
    let mut lines = Vec::new();
    for wanted in &options.parameters.names {
        let only = Filter { names: vec![wanted.clone()], ..options.parameters };
        for entry in matching_parameters(registry, &only).unwrap_or_default() {
            let ParameterEntry { declared, component, .. } = entry;
            let (owner, value) = (&owners[component], render::value(&entry));
            lines.push(describe(owner.framework, owner.name, declared.name, value));
        }
        for name in GPU_SUPPORT_PARAMETERS
            .iter()
            .filter(|name| name.starts_with(wanted.trim_end_matches("base")))
        {
            let framework = name.split('_').next().unwrap_or_default();
            lines.push(describe(framework, "", name, "true".into()));
        }
    }
    lines
}

pub fn mpichversion(arguments: &[OsString]) -> Result<u8> {
    let registry = registry_with_plugins()?;
    let btls =
        render::distinct_components(registry).into_iter().filter(|(it, _)| it.framework == "btl");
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
            None if ["help", "h"].contains(&name) => return print_line(MPICH_USAGE),
            None => return Err(format!("there is no option `{word}`\n\n{MPICH_USAGE}")),
        }
    }
    let show = |(_, _, label, value): &(_, _, &str, String)| {
        format!("{:20}{value}", format!("MPICH {label}:"))
    };
    print_line(Vec::from_iter(chosen.into_iter().map(show)).join("\n"))
}
