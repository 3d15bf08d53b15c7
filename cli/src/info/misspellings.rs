//! Warns of environment variables that look like misspellings of Convoy's.

use convoy_core::mca::Registry;

const PARAMETER_PREFIX: &str = "CONVOY_MCA_";
/// The variables that users set, other than parameters.
const SETTINGS: [&str; 7] = [
    "CONVOY_ABI",
    "CONVOY_CC",
    "CONVOY_CXX",
    "CONVOY_FC",
    "CONVOY_PMIX_LIBRARY",
    "CONVOY_SINGLETON",
    "CONVOY_TOKEN",
];

pub fn warnings(registry: &Registry) -> Vec<String> {
    let parameters = Vec::from_iter(registry.parameters().iter().map(|entry| entry.declared.name));
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let warning = |name: String| {
        let intended = intended_name(&name, &parameters)?;
        Some(format!("ignored the variable {name}; the nearest name is {intended}"))
    };
    names.filter_map(warning).collect()
}

/// Returns the variable that `name` probably misspells.
fn intended_name(name: &str, parameters: &[&str]) -> Option<String> {
    let prefixes = [PARAMETER_PREFIX, "OMPI_MCA_"];
    if prefixes.iter().any(|prefix| name.starts_with(prefix)) || SETTINGS.contains(&name) {
        return None;
    }
    let (upper, lower) = (name.to_ascii_uppercase(), name.to_ascii_lowercase());
    let is_near = |one: &str, other: &str| strsim::osa_distance(one, other) <= 1;
    let is_misspelt_prefix = |start: &str| {
        let near =
            |prefix: &&str| is_near(start, prefix) || prefix.strip_suffix("MCA_") == Some(start);
        prefixes.iter().any(near)
    };
    let parameter = parameters.iter().find(|&&parameter| {
        lower.strip_suffix(parameter).is_some_and(|start| is_misspelt_prefix(&upper[..start.len()]))
    });
    let setting = || SETTINGS.iter().find(|setting| is_near(&upper, setting)).map(|&it| it.into());
    parameter.map(|parameter| format!("{PARAMETER_PREFIX}{parameter}")).or_else(setting)
}
