//! `convoy-shmem-header CRATE OUTPUT` writes `shmem.h` and `pshmem.h` into the directory OUTPUT, from
//! the templates and the routines of the OpenSHMEM library's CRATE.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::PathBuf;

use convoy_shmem_signatures::{Attribute, Symbol, Type, parameters};
use quote::ToTokens;
use syn::{Item, ReturnType, Signature};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A C11 macro that selects a routine by the type of its first pointer.
#[derive(Default)]
struct Generic {
    /// Which argument that pointer is, from 1, in a call with no context.
    position: usize,
    /// The routines without a context and with one.
    choices: [Vec<Choice>; 2],
}

struct Choice {
    element: Type,
    is_const: bool,
    routine: String,
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    let [source, output] = &arguments[..] else {
        return Err("usage: convoy-shmem-header CRATE OUTPUT".into());
    };
    let files = fs::read_dir(source.join("src/api"))?.map(|entry| Ok(entry?.path()));
    let mut files = files.collect::<Result<Vec<_>>>()?;
    files.sort();

    let (mut prototypes, mut profiling) = (String::new(), String::new());
    let mut generics = BTreeMap::<String, Generic>::new();
    for file in files {
        for item in syn::parse_file(&fs::read_to_string(file)?)?.items {
            let Item::Fn(function) = item else { continue };
            for attribute in function.attrs.iter().filter(|it| it.path().is_ident("shmem")) {
                let mut attribute: Attribute = attribute.parse_args()?;
                let symbols = std::mem::take(&mut attribute.symbols);
                for symbol in symbols.into_iter().filter(|it| it.is_declared) {
                    let (result, inputs) = c_signature(&function.sig, &attribute, &symbol)?;
                    let list = if inputs.is_empty() { "void".into() } else { inputs.join(", ") };
                    prototypes += &format!("{result}{}({list});\n", symbol.name);
                    profiling += &format!("{result}p{}({list});\n", symbol.name);
                    if let Some(name) = symbol.generic.clone() {
                        generics.entry(name).or_default().add(symbol, &inputs);
                    }
                }
            }
        }
    }
    let generics = String::from_iter(generics.iter().map(|(name, it)| it.definition(name)));
    fs::create_dir_all(output)?;
    for (name, prototypes) in [("shmem.h", prototypes), ("pshmem.h", profiling)] {
        let text = fs::read_to_string(source.join(format!("include/{name}.in")))?
            .replace("@PROTOTYPES@\n", &prototypes)
            .replace("@GENERICS@\n", &generics)
            .replace("@VERSION@", env!("CARGO_PKG_VERSION"));
        fs::write(output.join(name), text)?;
    }
    Ok(())
}

/// Returns the type of the result, and the declaration of each parameter.
fn c_signature(
    function: &Signature,
    attribute: &Attribute,
    symbol: &Symbol,
) -> Result<(String, Vec<String>)> {
    let element = symbol.element.as_ref().map_or("", |it| it.in_c);
    let in_c = |kind: &syn::Type| c_type(&kind.to_token_stream().to_string(), element);
    let result = match &function.output {
        ReturnType::Default => "void ".into(),
        ReturnType::Type(_, kind) => in_c(kind)?,
    };
    let passed = parameters(function).filter(|(name, _)| attribute.is_passed(name, symbol));
    let inputs = passed.map(|(name, kind)| match in_c(kind)? {
        dots if dots == "... " => Ok("...".into()),
        kind => Ok(kind + name.to_string().trim_start_matches('_')),
    });
    Ok((result, inputs.collect::<Result<_>>()?))
}

/// Spells a Rust type in C, so that a name can follow it.
fn c_type(rust: &str, element: &str) -> Result<String> {
    if let Some((pointer, pointee)) = rust.strip_suffix(" >").and_then(|it| it.split_once(" < ")) {
        let qualifier = match pointer {
            "In" | "ConstSymmetric" => "const ",
            "Out" | "Symmetric" => "",
            _ => return Err(format!("{rust} has no C type").into()),
        };
        return Ok(format!("{qualifier}{}*", c_type(pointee, element)?));
    }
    let name = match rust {
        "T" => element,
        "!" | "c_void" => "void",
        "c_char" => "char",
        "c_int" => "int",
        "c_long" => "long",
        "usize" => "size_t",
        "isize" => "ptrdiff_t",
        "u64" => "uint64_t",
        "Ctx" => "shmem_ctx_t",
        "Team" => "shmem_team_t",
        "TeamConfig" => "shmem_team_config_t",
        "Variadic" => "...",
        _ => return Err(format!("{rust} has no C type").into()),
    };
    Ok(format!("{name} "))
}

impl Generic {
    fn add(&mut self, symbol: Symbol, inputs: &[String]) {
        let element = symbol.element.expect("a generic routine has a type");
        let has_ctx = inputs[0].starts_with("shmem_ctx_t");
        let pointer = inputs.iter().position(|it| it.contains('*')).expect("it takes a pointer");
        self.position = pointer + 1 - usize::from(has_ctx);
        let choices = &mut self.choices[usize::from(has_ctx)];
        // A name such as `int64_t` is another name of the first basic type with its representation,
        // and a selection may list a type only once.
        let is_same_type = |it: &Choice| {
            it.element.in_rust == element.in_rust && !it.element.in_c.ends_with("long long")
        };
        if !(element.in_c.ends_with("_t") && choices.iter().any(is_same_type)) {
            let is_const = inputs[pointer].starts_with("const ");
            choices.push(Choice { element, is_const, routine: symbol.name });
        }
    }

    fn definition(&self, name: &str) -> String {
        let argument = |position| format!("SHMEM_ARGUMENT_{position}_(__VA_ARGS__, 0, 0)");
        let (first, second) = (argument(self.position), argument(self.position + 1));
        let [plain, with_ctx] = &self.choices;
        let selection = if with_ctx.is_empty() {
            // This form accepts a pointer with any qualifiers.
            let choices = plain.iter().map(|it| association(it.element.in_c, it));
            format!("_Generic(*{first}{})", String::from_iter(choices))
        } else {
            // Every branch must compile, so the inner selection needs a default.
            let (plain, with_ctx) = (by_pointer(plain), by_pointer(with_ctx));
            let inner = format!("_Generic({second}{with_ctx}, default: shmem_has_no_such_type_)");
            format!("_Generic({first}, shmem_ctx_t: {inner}{plain})")
        };
        format!("#define {name}(...) {selection}(__VA_ARGS__)\n")
    }
}

fn by_pointer(choices: &[Choice]) -> String {
    let associations = choices.iter().flat_map(|choice| {
        let qualifiers: &[_] = if choice.is_const { &["", "const "] } else { &[""] };
        qualifiers.iter().map(|it| association(&format!("{it}{} *", choice.element.in_c), choice))
    });
    associations.collect()
}

fn association(c_type: &str, choice: &Choice) -> String {
    format!(", \\\n    {c_type}: {}", choice.routine)
}
