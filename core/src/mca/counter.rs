//! Performance variables: their declarations, and the cells that the hot path updates.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::parameter::join_lines;

/// The classes of MPI_T that Convoy's variables have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PvarClass {
    Counter,
    Aggregate,
    Level,
    HighWatermark,
    Timer,
}

/// The MPI object that a variable is bound to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// The whole process. The value is in a [`PvarCell`].
    Process,
    /// A communicator, with one value that is computed on demand.
    Comm,
    /// A communicator, with a value for each peer, computed on demand.
    CommPeers,
}

/// The declaration of a performance variable.
#[derive(Clone, Copy, Debug)]
pub struct Pvar {
    pub name: &'static str,
    /// The doc comment as written. [`Pvar::help`] joins its lines.
    pub doc: &'static str,
    pub class: PvarClass,
    pub binding: Binding,
    /// Whether the variable is always running. Otherwise each MPI_T handle starts and stops its own
    /// view of it.
    pub continuous: bool,
    pub aliases: &'static [&'static str],
}

impl Pvar {
    pub const fn new(name: &'static str, class: PvarClass, doc: &'static str) -> Self {
        Self { name, doc, class, binding: Binding::Process, continuous: false, aliases: &[] }
    }

    pub const fn bound_to(self, binding: Binding) -> Self {
        Self { binding, ..self }
    }

    pub const fn continuous(self) -> Self {
        Self { continuous: true, ..self }
    }

    pub const fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub fn help(&self) -> String {
        join_lines(self.doc)
    }
}

/// A variable's storage, which any thread may read.
///
/// Its only writer holds the engine's lock, so an update is a plain load and store, with no locked
/// instruction.
#[derive(Default)]
pub struct PvarCell {
    value: AtomicU64,
    peak: AtomicU64,
    /// The number of MPI_T handles on this variable that are started.
    watchers: AtomicU64,
    /// Functions whose results are added to the value whenever it is read.
    computed_terms: Mutex<Vec<Box<dyn Fn() -> u64 + Send>>>,
}

impl fmt::Debug for PvarCell {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(formatter)
    }
}

impl PvarCell {
    pub fn get(&self) -> u64 {
        let computed_terms = self.computed_terms.lock().unwrap_or_else(PoisonError::into_inner);
        computed_terms.iter().map(|term| term()).fold(self.stored(), u64::wrapping_add)
    }

    /// Adds a function whose result is added to the value on each read, so that the hot path need
    /// not update the value.
    pub fn add_computed_term(&self, term: impl Fn() -> u64 + Send + 'static) {
        self.computed_terms.lock().unwrap_or_else(PoisonError::into_inner).push(Box::new(term));
    }

    /// Returns the address at which a plugin, which shares no code with the registry, writes the
    /// value.
    pub fn as_ptr(&self) -> *mut u64 {
        self.value.as_ptr()
    }

    /// Records that an MPI_T handle has started. Variables that are costly to measure are measured
    /// only while some handle is started.
    pub fn add_watcher(&self) {
        self.watchers.fetch_add(1, Relaxed);
    }

    pub fn remove_watcher(&self) {
        self.watchers.fetch_sub(1, Relaxed);
    }

    /// Returns a watermark's highest level since the last call.
    pub fn take_peak(&self) -> u64 {
        let level = self.get();
        self.peak.swap(level, Relaxed).max(level)
    }

    #[inline]
    fn stored(&self) -> u64 {
        self.value.load(Relaxed)
    }

    #[inline]
    fn set(&self, value: u64) {
        self.value.store(value, Relaxed);
    }

    #[inline]
    fn add(&self, amount: u64) {
        self.set(self.stored().wrapping_add(amount));
    }
}

macro_rules! classes {
    ($($(#[$doc:meta])+ $class:ident,)+) => {$(
        $(#[$doc])+
        #[derive(Clone, Debug, Default)]
        pub struct $class(Arc<PvarCell>);

        impl $class {
            #[inline]
            pub fn get(&self) -> u64 {
                self.0.stored()
            }

            pub fn cell(&self) -> &Arc<PvarCell> {
                &self.0
            }

            #[inline]
            pub fn is_watched(&self) -> bool {
                self.0.watchers.load(Relaxed) > 0
            }
        }

        impl From<Arc<PvarCell>> for $class {
            fn from(cell: Arc<PvarCell>) -> Self {
                Self(cell)
            }
        }
    )+};
}

classes! {
    /// The number of times that something happened.
    Counter,
    /// A sum, such as of bytes.
    Aggregate,
    /// How much of something is in use now.
    Level,
    /// A level, of which tools see the highest value.
    HighWatermark,
    /// Time spent, in nanoseconds. Tools see seconds.
    Timer,
}

impl Counter {
    #[inline]
    pub fn add(&self, events: u64) {
        self.0.add(events);
    }
}

impl Aggregate {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.add(amount);
    }
}

impl Level {
    #[inline]
    pub fn set(&self, level: u64) {
        self.0.set(level);
    }
}

impl HighWatermark {
    /// Records the level. It must be called when the level falls too, since a tool's watermark
    /// starts from the current level.
    #[inline]
    pub fn set(&self, level: u64) {
        self.0.set(level);
        if level > self.0.peak.load(Relaxed) {
            self.0.peak.store(level, Relaxed);
        }
    }
}

impl Timer {
    #[inline]
    pub fn add(&self, elapsed: Duration) {
        self.0.add(elapsed.as_nanos() as u64);
    }
}

/// Declares a struct of counters. Each field is the variable `<prefix>_<field>`, and its doc
/// comment is the help text. Its type is [`Counter`], [`Aggregate`], [`Level`], [`HighWatermark`]
/// or [`Timer`], which need no import.
///
/// The struct gets `DECLARED`, `attach(&Registry)`, and a `Default` that no tool can see.
///
/// ```
/// convoy_core::counters! {
///     pub struct Counters: "pml" {
///         /// Messages sent.
///         messages_sent: Counter;
///         /// Bytes held for messages that have no receive yet.
///         unexpected_bytes: Level, continuous, aliases ["unexpected_recvq_buffer_size"];
///     }
/// }
/// assert!(Counters::DECLARED[1].continuous);
/// ```
#[macro_export]
macro_rules! counters {
    (
        $(#[$meta:meta])*
        $vis:vis struct $counters:ident: $prefix:literal {$(
            $(#[doc = $doc:expr])+
            $field:ident: $class:ident $(, $option:ident $($argument:expr)?)*;
        )+}
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default)]
        $vis struct $counters {
            $($(#[doc = $doc])+ pub $field: $crate::mca::$class,)+
        }

        impl $counters {
            pub const DECLARED: &[$crate::mca::Pvar] = &[$(
                $crate::mca::Pvar::new(
                    concat!($prefix, "_", stringify!($field)),
                    $crate::mca::PvarClass::$class,
                    concat!($($doc, " "),+),
                )$(.$option($(&$argument)?))*
            ),+];

            /// Returns the counters that tools read through `registry`.
            pub fn attach(registry: &$crate::mca::Registry) -> Self {
                Self {
                    $($field: registry.cell(concat!($prefix, "_", stringify!($field))).into(),)+
                }
            }
        }
    };
}
