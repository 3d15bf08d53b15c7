//! The loadable BTLs. Each is loaded at most once, and only when it is needed.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use convoy_core::Result;
use convoy_core::bootstrap::RankInfo;
use convoy_core::mca::Registry;
use convoy_loader::{LoadError, Plugin, UnloadedPlugin};

use crate::components;

/// A plugin's shared library, and the result of loading it once that has been tried.
pub struct PluginFile {
    file: UnloadedPlugin,
    loaded: OnceLock<Result<Result<Plugin, LoadError>>>,
}

/// Returns the plugins on `mca_base_component_path`, and then the installation's own.
pub fn discover(registry: &Registry) -> &'static [PluginFile] {
    static ALL: OnceLock<Vec<PluginFile>> = OnceLock::new();
    ALL.get_or_init(|| {
        let lists: Vec<PathBuf> = registry.get("mca_base_component_path").unwrap_or_default();
        let mut folders: Vec<_> = lists.iter().flat_map(std::env::split_paths).collect();
        folders.extend(components::install_prefix().map(|prefix| prefix.join("lib/convoy")));
        let files = convoy_loader::find(&folders).into_iter();
        let files = files.filter(|file| !crate::transports::BUILT_IN.contains(&file.name.as_str()));
        files.map(|file| PluginFile { file, loaded: OnceLock::new() }).collect()
    })
}

impl PluginFile {
    pub fn name(&self) -> &str {
        &self.file.name
    }

    /// Loads the plugin and declares its parameters. The outer error is a bad value for one of
    /// them.
    pub fn load(&self, registry: &Registry) -> Result<Result<Plugin, LoadError>> {
        let load = || {
            let plugin = self.file.load();
            plugin.iter().try_for_each(|plugin| plugin.declare(registry))?;
            Ok(plugin)
        };
        self.loaded.get_or_init(load).clone()
    }
}

/// Adds every plugin's parameters and counters to `registry`, so that they can be listed. No device
/// is opened. Returns the reason for each plugin that could not be loaded.
pub fn declare_plugins(registry: &Registry) -> Result<Vec<String>> {
    let loaded: Result<Vec<_>> = discover(registry).iter().map(|it| it.load(registry)).collect();
    Ok(loaded?.into_iter().filter_map(|it| Some(it.err()?.to_string())).collect())
}

/// Opens the plugin `name` and closes it again. Returns its warnings, or the reason why it cannot be
/// used.
pub fn try_plugin(
    registry: &Arc<Registry>,
    rank_info: &RankInfo,
    name: &str,
) -> Result<Result<Vec<String>, String>> {
    let Some(file) = discover(registry).iter().find(|it| it.name() == name) else {
        return Ok(Err(not_installed(name)));
    };
    let warnings = Rc::new(RefCell::new(Vec::new()));
    let collected = warnings.clone();
    let warn = Box::new(move |_: &str, message: &str| collected.borrow_mut().push(message.into()));
    let plugin = file.load(registry)?.map_err(|why| why.to_string());
    let opened =
        plugin.and_then(|it| it.open(registry, rank_info, warn).map_err(|why| why.to_string()));
    Ok(opened.map(|_| warnings.take()))
}

pub fn not_installed(name: &str) -> String {
    format!("this installation has no lib/convoy/mca_btl_{name}.so")
}

/// Returns the registry's warnings, except for those about names that may belong to a plugin that
/// is not loaded.
pub fn warnings(registry: &Registry) -> Vec<String> {
    registry.warnings_except(|name| {
        let mut unloaded =
            discover(registry).iter().filter(|it| !matches!(it.loaded.get(), Some(Ok(Ok(_)))));
        unloaded.any(|it| name.starts_with(&format!("btl_{}_", it.name())))
    })
}
