//! MPI_T over a small registry.

mod categories;
mod cvars;
mod pvars;

use std::sync::Arc;

use convoy_core::mca::{Binding, Component, ComponentList, Pvar, PvarClass, Registry};
use convoy_tool::Tool;

convoy_core::enumeration! {
    enum Algorithm: "algorithms" {
        Linear = 1 "linear",
        Tree = 6 "tree",
    }
}

convoy_core::parameters! {
    struct Settings: "coll_tuned" {
        /// The barrier's
        /// algorithm.
        algorithm: Algorithm = Algorithm::Linear, level 5, scope AllEq, anytime;
        /// A size.
        segment: usize = 4096, level 4, range 1..=1 << 40, synonyms ["coll_tuned_segsize"];
        /// A switch.
        rules: bool = false, level 6;
        /// A count.
        fanout: u32 = 4, level 9, scope Readonly;
        /// A list.
        components: ComponentList = ComponentList::default(), level 1, name "coll";
    }
}

convoy_core::counters! {
    struct Counters: "pml" {
        /// Messages.
        sent: Counter, aliases ["sent_alias"];
        /// Bytes.
        bytes: Aggregate, continuous;
        /// Now.
        depth: Level, continuous;
        /// At most.
        deepest: HighWatermark;
        /// Time.
        asleep: Timer;
    }
}

const COMM_COUNTERS: &[Pvar] = &[
    Pvar::new("posted_recvq_length", PvarClass::Level, "Receives.")
        .bound_to(Binding::Comm)
        .continuous(),
    Pvar::new("pml_monitoring_messages_count", PvarClass::Counter, "Messages.")
        .bound_to(Binding::CommPeers),
];

const COMPONENTS: &[Component] = &[
    Component::new("coll", "tuned", "Tuned.").parameters(Settings::DECLARED),
    Component::framework("coll", "Collectives."),
    Component::framework("pml", "Messages.")
        .counters(Counters::DECLARED)
        .comm_counters(COMM_COUNTERS),
];

fn started() -> (Tool, Arc<Registry>) {
    let registry = Arc::new(Registry::with_values(COMPONENTS, []).unwrap());
    let tool = Tool::new(Arc::clone(&registry));
    tool.init();
    (tool, registry)
}
