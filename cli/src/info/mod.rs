//! `convoy info`: the components, and the parameters as a rank started here would have them.

pub mod peers;
mod render;
mod strays;

use std::ffi::OsString;

use convoy_core::mca::{Origin, ParameterEntry, Registry};
use lexopt::prelude::*;

use crate::{Result, answer};

const USAGE: &str = "\
Usage: convoy info [OPTIONS]

Shows the components, and each parameter's value, default, origin and help.

  --param NAME   Only this parameter, or those of this framework or component (btl, btl_tcp)
  --level N      Parameters up to level N: 1-3 for users, 4-6 for tuners, 7-9 for developers.
                 The default is 3, or 9 with --param, --changed or --json
  --all          The same as --level 9
  --changed      Only parameters that something has set
  --json         The same, and the performance variables, as JSON
  --markdown     The reference page: every parameter and performance variable, with defaults";

#[derive(Default)]
struct Options {
    names: Vec<String>,
    level: Option<u8>,
    changed: bool,
    json: bool,
    markdown: bool,
    help: bool,
}

impl Options {
    /// Open MPI's form is `--param btl tcp`, in which `all` stands for any.
    fn read_name(&mut self, parser: &mut lexopt::Parser) -> Result<(), lexopt::Error> {
        let words: Vec<_> = parser.values()?.map(ValueExt::string).collect::<Result<_, _>>()?;
        let named: Vec<_> = words.into_iter().take_while(|word| word != "all").collect();
        self.names.push(named.join("_"));
        Ok(())
    }

    fn read_level(&mut self, parser: &mut lexopt::Parser) -> Result<(), lexopt::Error> {
        let level = |text: &str| text.parse().ok().filter(|level| (1..=9).contains(level));
        self.level = Some(parser.value()?.parse_with(|it| level(it).ok_or("a level is 1 to 9"))?);
        Ok(())
    }
}

fn parse(arguments: &[OsString]) -> Result<Options, lexopt::Error> {
    let (mut options, mut parser) = (Options::default(), lexopt::Parser::from_args(arguments));
    while let Some(argument) = parser.next()? {
        match argument {
            Long("param") => options.read_name(&mut parser)?,
            Long("level") => options.read_level(&mut parser)?,
            Long("all") | Short('a') => options.level = Some(9),
            Long("changed") => options.changed = true,
            Long("json") => options.json = true,
            Long("markdown") => options.markdown = true,
            Long("help") | Short('h') => options.help = true,
            _ => return Err(argument.unexpected()),
        }
    }
    Ok(options)
}

pub fn run(arguments: &[OsString]) -> Result<u8> {
    let options = parse(arguments).map_err(|error| format!("{error}\n\n{USAGE}"))?;
    if options.help {
        return answer(USAGE);
    }
    if options.markdown {
        let registry = convoy_runtime::registry().map_err(|error| error.to_string())?;
        return answer(render::markdown(registry));
    }
    let registry = loaded_registry()?;
    let chosen = choose(registry, &options)?;
    if options.json {
        return answer(format!("{:#}", render::json(registry, &chosen)));
    }
    let overview = options.names.is_empty() && !options.changed;
    let components = if overview { render::components(registry) } else { String::new() };
    answer((components + &render::parameters(&chosen)).trim_end())
}

/// The registry with the plugins' parameters. It warns of the settings that have no effect.
fn loaded_registry() -> Result<&'static Registry> {
    let registry = convoy_runtime::registry().map_err(|error| error.to_string())?;
    let unusable = convoy_runtime::declare_plugins(registry).map_err(|error| error.to_string())?;
    let warnings = [unusable, registry.warnings(), strays::warnings(registry)].concat();
    warnings.iter().for_each(|warning| eprintln!("convoy: warning: {warning}"));
    Ok(registry)
}

fn choose(registry: &Registry, options: &Options) -> Result<Vec<ParameterEntry>> {
    let all = registry.parameters();
    let is_named = |entry: &ParameterEntry, name: &str| {
        let own = entry.declared.name;
        let is_under =
            own.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'));
        name.is_empty() || is_under || entry.declared.synonyms.contains(&name)
    };
    if let Some(unknown) =
        options.names.iter().find(|name| !all.iter().any(|entry| is_named(entry, name)))
    {
        let names = all.iter().map(|entry| entry.declared.name);
        let nearest =
            names.min_by_key(|name| strsim::damerau_levenshtein(name, unknown)).unwrap_or_default();
        return Err(format!(
            "there is no parameter or component `{unknown}`; the nearest is `{nearest}`"
        ));
    }
    let narrowed = !options.names.is_empty() || options.changed || options.json;
    let level = options.level.unwrap_or(if narrowed { 9 } else { 3 });
    let wanted = |entry: &ParameterEntry| {
        entry.declared.level <= level
            && (!options.changed || entry.origin != Origin::Default)
            && (options.names.is_empty() || options.names.iter().any(|name| is_named(entry, name)))
    };
    Ok(all.into_iter().filter(wanted).collect())
}
