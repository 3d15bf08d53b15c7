//! Formats the MCA registry as text, as JSON and as the reference page.

use std::fmt::Write;

use convoy_core::mca::{Binding, Component, Parameter, ParameterEntry, PvarEntry, Registry, Scope};
use serde_json::{Value, json};

use crate::gpus;

fn title(component: &Component) -> String {
    [component.framework, component.name].join(" ").trim_end().to_owned()
}

/// Returns each component once, with all the indices under which the registry lists it.
pub fn distinct_components(registry: &Registry) -> Vec<(Component, Vec<usize>)> {
    let mut distinct: Vec<(Component, Vec<usize>)> = Vec::new();
    for (index, component) in registry.components().into_iter().enumerate() {
        match distinct.iter_mut().find(|(known, _)| title(known) == title(&component)) {
            Some((_, indices)) => indices.push(index),
            None => distinct.push((component, vec![index])),
        }
    }
    distinct
}

pub fn value(entry: &ParameterEntry) -> String {
    entry.declared.kind.show(&entry.value)
}

fn default(parameter: &Parameter) -> String {
    parameter.kind.show(&(parameter.default)())
}

fn scope(parameter: &Parameter) -> &'static str {
    match parameter.scope {
        Scope::Readonly => "read-only",
        Scope::Local => "local",
        Scope::JobEq | Scope::AllEq => "same on all ranks",
    }
}

fn class(pvar: &PvarEntry) -> String {
    format!("{:?}", pvar.declared.class).to_lowercase()
}

fn binding(pvar: &PvarEntry) -> &'static str {
    match pvar.declared.binding {
        Binding::Process => "process",
        Binding::Comm => "communicator",
        Binding::CommPeers => "communicator, for each rank",
    }
}

pub fn overview(registry: &Registry) -> String {
    let gpus = gpus::section(&gpus::inventory(registry)).unwrap_or_default();
    let line =
        |(component, _): (Component, _)| format!("  {:20} {}\n", title(&component), component.help);
    let lines: String = distinct_components(registry).into_iter().map(line).collect();
    format!(
        "Convoy {}\n\nComponents:\n{lines}\n{gpus}Parameters (--level 9 shows all):\n\n",
        crate::output::VERSION
    )
}

pub fn parameters(entries: &[ParameterEntry]) -> String {
    let describe = |entry: &ParameterEntry| {
        let (declared, origin) = (entry.declared, &entry.origin);
        let (name, level, syntax) = (declared.name, declared.level, declared.syntax());
        let facts = format!(
            "From {origin}. Default {:?}; level {level}; takes {syntax}.",
            default(declared)
        );
        format!("{name} = {:?}\n{}{}\n", value(entry), indented(&declared.help()), indented(&facts))
    };
    entries.iter().map(describe).collect()
}

/// Wraps a paragraph to a terminal's width.
fn indented(paragraph: &str) -> String {
    const WIDTH: usize = 76;
    let mut lines: Vec<String> = Vec::new();
    for word in paragraph.split_whitespace() {
        match lines.last_mut().filter(|line| line.len() + 1 + word.len() <= WIDTH) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word.to_owned()),
        }
    }
    lines.iter().map(|line| format!("    {line}\n")).collect()
}

pub fn json(registry: &Registry, entries: &[ParameterEntry]) -> Value {
    let component = |(component, _): (Component, _)| json!({"framework": component.framework, "name": component.name, "help": component.help});
    let parameter = |entry: &ParameterEntry| {
        let declared = entry.declared;
        json!({
            "name": declared.name,
            "value": value(entry),
            "default": default(declared),
            "origin": entry.origin.to_string(),
            "level": declared.level,
            "scope": scope(declared),
            "takes": declared.syntax(),
            "synonyms": declared.synonyms,
            "help": declared.help(),
        })
    };
    let pvar = |pvar: &PvarEntry| json!({"name": pvar.name, "class": class(pvar), "bound_to": binding(pvar), "help": pvar.declared.help()});
    json!({
        "version": crate::output::VERSION,
        "components": distinct_components(registry).into_iter().map(component).collect::<Vec<_>>(),
        "parameters": entries.iter().map(parameter).collect::<Vec<_>>(),
        "performance_variables": registry.pvars().iter().map(pvar).collect::<Vec<_>>(),
    })
}

pub fn markdown(registry: &Registry) -> String {
    let mut page = String::from(
        "# Parameters and performance variables\n\n\
         Made by `convoy info --markdown`. [MCA parameters](mca.md) says how to set them. Each is an MPI_T\n\
         control variable too, which can be written before `MPI_Init`, or at any time where it says so.\n\
         The plugins for [verbs](verbs.md#parameters) and [libfabric](ofi.md#parameters) list their own.\n",
    );
    let (parameters, pvars) = (registry.parameters(), registry.pvars());
    for (component, indices) in distinct_components(registry) {
        let _ = write!(page, "\n## {}\n\n{}\n", title(&component), component.help);
        let own = parameters.iter().filter(|entry| indices.contains(&entry.component));
        page += &table(
            "Parameter | Default | Level | Meaning",
            own.map(|entry| parameter_row(entry.declared)),
        );
        let own = pvars.iter().filter(|pvar| indices.contains(&pvar.component));
        let row = |pvar: &PvarEntry| {
            [format!("`{}`", pvar.name), class(pvar), binding(pvar).into(), pvar.declared.help()]
        };
        page += &table("Variable | Class | Of the | Meaning", own.map(row));
    }
    page.trim_end().to_owned()
}

fn parameter_row(parameter: &Parameter) -> [String; 4] {
    let mut meaning = format!("{} Takes {}.", parameter.help(), parameter.syntax());
    if matches!(parameter.scope, Scope::JobEq | Scope::AllEq) {
        meaning += " The same on all ranks.";
    }
    if parameter.anytime {
        meaning += " Writable at any time.";
    }
    if !parameter.synonyms.is_empty() {
        meaning += &format!(" Also called `{}`.", parameter.synonyms.join("`, `"));
    }
    let default =
        Some(default(parameter)).filter(|text| !text.is_empty()).map(|text| format!("`{text}`"));
    [
        format!("`{}`", parameter.name),
        default.unwrap_or_default(),
        parameter.level.to_string(),
        meaning,
    ]
}

/// Formats a Markdown table, or returns an empty string if there are no rows.
fn table(heading: &str, rows: impl Iterator<Item = [String; 4]>) -> String {
    let line = |cells: [String; 4]| {
        format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
    };
    let body: String = rows.map(line).collect();
    if body.is_empty() { body } else { format!("\n| {heading} |\n|---|---|---|---|\n{body}") }
}
