//! The inputs from which each ABI's headers and modules are generated.

use convoy_abi::{Abi, Constant, mpich, openmpi, standard};

pub struct Target {
    pub abi: &'static Abi,
    constants: Vec<&'static Constant>,
    ulfm: &'static [Constant],
    /// The handles that in C are the addresses of symbols, each with its symbol. The constant's
    /// value is the handle's Fortran integer.
    pub objects: Vec<(Constant, &'static str)>,
    /// The amount by which Fortran's predefined attribute keys exceed C's.
    pub fortran_key_offset: i32,
    /// The type declarations of `mpi.h`, which come from a template and not from a table.
    pub c_types: &'static str,
    /// The statements that put Fortran's special constants into common blocks.
    pub common_blocks: &'static str,
}

impl Target {
    pub fn all() -> [Self; 3] {
        macro_rules! target {
            ($abi:ident) => {
                Self {
                    abi: &$abi::ABI,
                    constants: $abi::CONSTANTS.iter().collect(),
                    ulfm: $abi::ulfm::CONSTANTS,
                    objects: Vec::new(),
                    fortran_key_offset: $abi::FORTRAN_KEY_OFFSET,
                    c_types: include_str!(concat!("../../../types/", stringify!($abi), ".h.in")),
                    common_blocks: include_str!(concat!(
                        "../../../../fortran/blocks/",
                        stringify!($abi),
                        ".h"
                    )),
                }
            };
        }
        let mut open_mpi = Self { objects: objects(), ..target!(openmpi) };
        open_mpi.constants.extend(openmpi::added::CONSTANTS);
        [target!(standard), target!(mpich), open_mpi]
    }

    pub fn constants(&self) -> &[&'static Constant] {
        &self.constants
    }

    /// Lists the constants of fault tolerance by name. Programs spell the error classes both ways.
    pub fn ulfm_constants(&self) -> impl Iterator<Item = (String, &Constant)> {
        let classes = self.ulfm.iter().filter(|constant| constant.name.starts_with("ERR_"));
        let extended = classes.map(|constant| (format!("MPIX_{}", constant.name), constant));
        self.ulfm.iter().map(|constant| (constant.full_name(), constant)).chain(extended)
    }

    /// Returns how many private integers a status has before `MPI_SOURCE`, and how many after
    /// `MPI_ERROR`.
    pub fn private_status_fields(&self) -> (i64, i64) {
        (
            self.constant_value("F_SOURCE"),
            self.constant_value("F_STATUS_SIZE") - self.constant_value("F_ERROR") - 1,
        )
    }

    pub fn constant_value(&self, name: &str) -> i64 {
        let found = self.constants.iter().find(|constant| constant.name == name);
        found.unwrap_or_else(|| panic!("the {} ABI lacks MPI_{name}", self.abi.name)).value
    }
}

/// Returns those of Open MPI's predefined objects that the standard names.
fn objects() -> Vec<(Constant, &'static str)> {
    let all = openmpi::fortran_handles();
    all.filter(|(handle, _)| standard::CONSTANTS.iter().any(|it| it.name == handle.name)).collect()
}
