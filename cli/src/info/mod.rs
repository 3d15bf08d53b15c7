//! `convoy info`, which shows the components, and the parameters as a rank started here would have
//! them.

pub mod compat;
mod filter;
mod misspellings;
mod render;

use std::ffi::OsString;

use convoy_launcher::Result;
use lexopt::Arg::{Long, Short};

use self::filter::{Filter, matching_parameters, registry_with_plugins};
use crate::arguments::{ParseStop, Parser, parse_and_run, unexpected};
use crate::gpus;
use crate::output::print_line;

const USAGE: &str = "\
Usage: convoy info [OPTIONS]

Shows the components, the GPUs, and each parameter's value, default, origin and help.

  --param NAME   Only this parameter, or those of this framework or component (btl, btl_tcp)
  --level N      Parameters up to level N: 1-3 for users, 4-6 for tuners, 7-9 for developers.
                 The default is 3, or 9 with --param, --changed or --json
  --all          The same as --level 9
  --changed      Only parameters that something has set
  --gpus         Only the GPUs, and the paths that their messages take
  --json         The same, and the performance variables, as JSON
  --markdown     The reference page: every parameter and performance variable, with defaults";

#[derive(Default)]
struct Options {
    filter: Filter,
    gpus: bool,
    json: bool,
    markdown: bool,
}

pub fn run(arguments: &[OsString]) -> Result<u8> {
    parse_and_run(arguments, USAGE, parse, show)
}

fn parse(parser: &mut Parser) -> Result<Options, ParseStop> {
    let mut options = Options::default();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("param") => options.filter.parse_param_option(parser)?,
            Long("level") => options.filter.parse_level_option(parser)?,
            Long("all") | Short('a') => options.filter.level = Some(9),
            Long("changed") => options.filter.changed = true,
            Long("gpus") => options.gpus = true,
            Long("json") => options.json = true,
            Long("markdown") => options.markdown = true,
            other => return Err(unexpected(other)),
        }
    }
    Ok(options)
}

fn show(Options { mut filter, gpus, json, markdown }: Options) -> Result<u8> {
    if gpus {
        return show_gpus(json);
    }
    if markdown {
        let registry = convoy_runtime::registry().map_err(|error| error.to_string())?;
        return print_line(render::markdown(registry));
    }
    let registry = registry_with_plugins()?;
    if json {
        filter.level.get_or_insert(9);
        return print_line(format!(
            "{:#}",
            render::json(registry, &matching_parameters(registry, &filter)?)
        ));
    }
    let chosen = matching_parameters(registry, &filter)?;
    let overview = filter.names.is_empty() && !filter.changed;
    let overview = if overview { render::overview(registry) } else { String::new() };
    print_line((overview + &render::parameters(&chosen)).trim_end())
}

fn show_gpus(json: bool) -> Result<u8> {
    let inventory = gpus::inventory(convoy_runtime::registry().map_err(|error| error.to_string())?);
    if json {
        return print_line(format!("{:#}", serde_json::json!(inventory)));
    }
    let none = "No GPU was found. Convoy looks for libcuda.so.1 and libamdhip64.so, as `accelerator` allows.";
    print_line(gpus::section(&inventory).as_deref().unwrap_or(none).trim_end())
}
