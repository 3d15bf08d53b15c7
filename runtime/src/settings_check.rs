//! Checks that ranks agree on the MCA parameters that must be equal. Ranks that differ could choose
//! different algorithms, which would hang the job.

use std::collections::BTreeMap;
use std::fmt::Display;

use convoy_core::coll::Component;
use convoy_core::mca::{Origin, Registry, Scope};
use convoy_core::{Result, bail};

/// The key of a rank's [`modex_value`] in its modex entry.
pub const KEY: &str = "settings";

/// The scopes of the parameters that all ranks of one job must agree on.
const WITHIN_A_JOB: &[Scope] = &[Scope::JobEq, Scope::AllEq];

/// Returns a hash of the `ALL_EQ` parameters and of the coll components' settings. It must be equal
/// on all ranks of a communicator.
pub fn fingerprint(registry: &Registry, components: &[Box<dyn Component>]) -> u64 {
    let hash = registry.fingerprint(&[Scope::AllEq]);
    components.iter().fold(hash, |hash, component| hash ^ component.fingerprint())
}

/// Returns the text that a rank publishes under [`KEY`]. It begins with two hashes, which are equal
/// on ranks that agree. The parameters that are not at their defaults follow, each after a NUL, so
/// that an error can name the one that differs.
pub fn modex_value(registry: &Registry, fingerprint: u64) -> String {
    let mut entry = format!("{fingerprint:x} {:x}", registry.fingerprint(WITHIN_A_JOB));
    for (name, value) in registry.values_in_scopes(WITHIN_A_JOB) {
        let parameter = registry.index_of(name).and_then(|index| registry.parameter(index));
        if parameter.is_some_and(|parameter| parameter.origin != Origin::Default) {
            entry += &format!("\0{name}={value}");
        }
    }
    entry
}

/// Compares this rank's settings with those of the rank that `other` names. A rank of a
/// fault-tolerant job that died before it started has none.
pub fn ensure_equal(ours: &str, theirs: &[u8], other: impl Display) -> Result<()> {
    let theirs = String::from_utf8_lossy(theirs);
    if theirs.is_empty() || ours.split('\0').next() == theirs.split('\0').next() {
        return Ok(());
    }
    let [ours, theirs] = [ours, &theirs].map(|entry| {
        entry.split('\0').filter_map(|value| value.split_once('=')).collect::<BTreeMap<_, _>>()
    });
    let Some(name) =
        ours.keys().chain(theirs.keys()).find(|&name| ours.get(name) != theirs.get(name))
    else {
        bail!(
            NotSame,
            "the tuning rules here differ from those of {other}; every host needs the same file"
        );
    };
    let [here, there] = [&ours, &theirs].map(|values| values.get(name).unwrap_or(&"its default"));
    bail!(
        NotSame,
        "the parameter {name} is {here} here, and {there} at {other}; it must be the same on every \
         rank, so set it with `mpiexec --mca`"
    )
}
