//! Opens the plugins of the installation in `CONVOY_PREFIX`.

use std::path::PathBuf;
use std::sync::Arc;

use convoy_core::Result;
use convoy_core::bootstrap::RankInfo;
use convoy_core::btl::Btl;
use convoy_core::mca::Registry;

/// Returns a function that opens the plugin with these parameters. A warning fails the test.
pub fn opener(
    name: &str,
    values: &[(&str, &str)],
) -> impl Fn(&RankInfo) -> Result<Box<dyn Btl>> + Sync + use<> {
    let prefix = PathBuf::from(std::env::var_os("CONVOY_PREFIX").expect("CONVOY_PREFIX"));
    let found = convoy_loader::find(&[prefix.join("lib/convoy")]);
    let plugin = found.iter().find(|it| it.name == name).expect("no plugin").load().unwrap();
    let registry = Arc::new(Registry::with_values(&[], values.iter().copied()).unwrap());
    plugin.declare(&registry).unwrap();
    move |rank_info| plugin.open(&registry, rank_info, Box::new(|_, message| panic!("{message}")))
}
