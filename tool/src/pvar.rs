//! The queries on performance variables that need no session (MPI 5.0, "Performance Variables").

use convoy_core::mca::{self, Binding, Pvar, PvarEntry};

use crate::{Datatype, Error, Result, Tool, checked_index};

/// The standard's classes, `MPI_T_PVAR_CLASS_*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PvarClass {
    State,
    Level,
    Size,
    Percentage,
    HighWatermark,
    LowWatermark,
    Counter,
    Aggregate,
    Timer,
    Generic,
}

/// The description of a performance variable. No such variable has an enumeration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PvarInfo {
    pub name: &'static str,
    pub help: String,
    /// The verbosity, on the same scale as for control variables.
    pub level: u8,
    pub class: PvarClass,
    pub datatype: Datatype,
    pub binding: Binding,
    pub readonly: bool,
    pub continuous: bool,
    pub atomic: bool,
}

/// The verbosity of every performance variable, which is `MPI_T_VERBOSITY_TUNER_BASIC`.
const VERBOSITY: u8 = 4;

/// The variables that are reported with the class `Size`, as Open MPI reports them. Tools find a
/// variable by its name and class together.
const OPEN_MPI_SIZES: &[&str] = &[
    "pml_ob1_unexpected_msgq_length",
    "pml_ob1_posted_recvq_length",
    "pml_monitoring_messages_count",
    "pml_monitoring_messages_size",
];

impl Tool {
    pub fn pvar_get_num(&self) -> Result<i32> {
        self.check_initialized()?;
        Ok(self.registry.pvars().len() as i32)
    }

    pub fn pvar_get_index(&self, name: &str, class: PvarClass) -> Result<i32> {
        self.check_initialized()?;
        let wanted = |entry: &PvarEntry| entry.name == name && class_of(entry) == class;
        Ok(self.registry.pvars().iter().position(wanted).ok_or(Error::InvalidName)? as i32)
    }

    pub fn pvar_get_info(&self, index: i32) -> Result<PvarInfo> {
        self.check_initialized()?;
        let entry = self.registry.pvar(checked_index(index)?).ok_or(Error::InvalidIndex)?;
        let declared = entry.declared;
        Ok(PvarInfo {
            name: entry.name,
            help: declared.help(),
            level: VERBOSITY,
            class: class_of(&entry),
            datatype: datatype(declared),
            binding: declared.binding,
            readonly: is_readonly(declared),
            continuous: declared.continuous,
            atomic: !is_readonly(declared),
        })
    }
}

fn class_of(entry: &PvarEntry) -> PvarClass {
    match entry.declared.class {
        _ if OPEN_MPI_SIZES.contains(&entry.name) => PvarClass::Size,
        mca::PvarClass::Counter => PvarClass::Counter,
        mca::PvarClass::Aggregate => PvarClass::Aggregate,
        mca::PvarClass::Level => PvarClass::Level,
        mca::PvarClass::HighWatermark => PvarClass::HighWatermark,
        mca::PvarClass::Timer => PvarClass::Timer,
    }
}

pub(crate) fn datatype(pvar: &Pvar) -> Datatype {
    match (pvar.class, pvar.binding) {
        (mca::PvarClass::Timer, _) => Datatype::Double,
        // Tools read Open MPI's and MPICH's queue lengths into an `unsigned` without checking the
        // datatype.
        (mca::PvarClass::Level, Binding::Comm | Binding::CommPeers) => Datatype::Unsigned,
        _ => Datatype::UnsignedLongLong,
    }
}

/// Whether a variable cannot be written. A level describes the library's state, whereas every other
/// value belongs to the handle.
pub(crate) fn is_readonly(pvar: &Pvar) -> bool {
    pvar.class == mca::PvarClass::Level
}
