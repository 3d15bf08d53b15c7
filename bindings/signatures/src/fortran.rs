//! Describes how Fortran passes each parameter of a C function.
//!
//! The `#[mpi]` attribute makes the Fortran entry points from this description, and the generator
//! makes the modules.

pub use convoy_abi::HANDLES;
use quote::ToTokens;

use crate::{Function, Parameter};

/// The functions of MPI-1 whose Fortran forms keep addresses and attributes in default integers.
#[rustfmt::skip]
const WITH_INTEGER_ADDRESSES: [&str; 10] = [
    "Address", "Attr_get", "Attr_put", "Keyval_create", "Type_extent", "Type_hindexed",
    "Type_hvector", "Type_lb", "Type_struct", "Type_ub",
];

/// The other functions of MPI-1 that `mpi_f08` lacks.
const OBSOLETE: [&str; 5] =
    ["Attr_delete", "Errhandler_create", "Errhandler_get", "Errhandler_set", "Keyval_free"];

/// The Fortran interface through which a routine is called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Module {
    /// `mpif.h` and `use mpi`.
    Mpi,
    /// `use mpi_f08`.
    F08,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    In,
    Out,
    InOut,
}

/// What happens to a noncontiguous array section, which `mpi_f08` can pass as a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    /// The section is copied to a contiguous buffer, which lasts as long as the operation.
    Staged,
    /// A derived datatype describes the section, and replaces the count and datatype arguments.
    /// One-sided calls need this, since they have no request that could own a copy.
    DerivedDatatype,
    /// Only the section's first element is used.
    FirstElement,
    /// The section is an error.
    Refused,
}

/// What an argument is in Fortran, which decides its declaration and its conversion.
#[derive(Clone, PartialEq, Eq)]
pub enum Role {
    /// An integer, with the name of its kind (`ADDRESS` for `MPI_ADDRESS_KIND`) unless it has the
    /// default kind.
    Integer(Option<&'static str>),
    /// An `MPI_Aint` in C, and a default integer in Fortran.
    IntegerAddress,
    /// An index into an array of requests, which Fortran counts from 1.
    Index,
    /// The length of a string, which in C includes the terminator.
    Length,
    Logical,
    /// The rank triplets of `MPI_Group_range_incl` and `MPI_Group_range_excl`.
    Ranges,
    Weights,
    ErrorCodes,
    /// A handle, with the name of its type, such as `Comm`.
    Handle(&'static str),
    Status,
    Text,
    /// An array of strings that ends with a blank string.
    Arguments,
    /// The array of commands of `MPI_Comm_spawn_multiple`.
    Commands,
    /// A two-dimensional array of strings, with a row of arguments for each command.
    ArgumentTable,
    Buffer(Section),
    /// An output that receives the address of newly allocated memory.
    Pointer,
    /// An output that receives the address of a detached buffer. Only `mpi_f08` returns it.
    DetachedAddress,
    /// A procedure, with the name of its abstract interface.
    Callback(String),
}

#[derive(Clone)]
pub struct Argument {
    /// The name as Fortran spells it.
    pub name: String,
    pub role: Role,
    pub intent: Intent,
    pub is_array: bool,
}

impl Argument {
    /// Whether the compiler passes a hidden length for this argument, after all the visible ones.
    pub fn has_hidden_length(&self) -> bool {
        matches!(self.role, Role::Text | Role::Arguments | Role::Commands | Role::ArgumentTable)
    }
}

/// The Fortran form of a C function.
pub struct Routine<'a> {
    pub function: &'a Function,
    /// An entry for each parameter of the C function, which is `None` where Fortran lacks the
    /// parameter.
    pub arguments: Vec<Option<Argument>>,
}

impl<'a> Routine<'a> {
    /// Returns the Fortran form of `function`, or `None` if only C has it.
    pub fn from_function(function: &'a Function) -> Option<Self> {
        let name = &function.name;
        let converts =
            ["_toint", "_fromint", "2c", "2f", "2f08"].iter().any(|end| name.ends_with(end));
        if converts || name.starts_with("T_") {
            return None;
        }
        let passed = function.parameters.iter().filter(|parameter| parameter.c.is_some());
        Some(Self { function, arguments: passed.map(|it| argument(function, it)).collect() })
    }

    /// Returns the arguments that a Fortran caller passes, apart from `ierror`.
    pub fn passed_arguments(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().flatten()
    }

    pub fn has_argument(&self, name: &str) -> bool {
        self.passed_arguments().any(|argument| argument.name == name)
    }

    pub fn has_buffer(&self) -> bool {
        self.passed_arguments().any(|argument| matches!(argument.role, Role::Buffer(_)))
    }

    /// Whether an argument is one whose address is still in use after the call has returned.
    pub fn keeps_address(&self, argument: &Argument) -> bool {
        match argument.role {
            Role::Buffer(Section::Staged) => {
                self.has_argument("request") || self.function.name.contains("_begin")
            }
            Role::Buffer(_) => true,
            Role::Integer(_) => self.function.name == "Comm_iagree",
            _ => false,
        }
    }

    /// Whether a buffer is still in use after the call has returned.
    pub fn keeps_buffer(&self) -> bool {
        self.has_buffer() && self.passed_arguments().any(|argument| self.keeps_address(argument))
    }

    /// Returns the `bind(C)` name, without its prefix, of a routine of `mpi_f08` that has a buffer.
    /// Under that name it takes the standard's descriptors.
    pub fn binding_label(&self) -> Option<String> {
        self.f08_name().filter(|_| self.has_buffer()).map(|_| format!("{}_cfi", self.function.name))
    }

    pub fn has_ierror(&self) -> bool {
        self.function.return_type.is_none() && self.function.name != "Pcontrol"
    }

    /// Whether this is one of the routines of MPI-1 that keep addresses in default integers.
    pub fn has_integer_addresses(&self) -> bool {
        WITH_INTEGER_ADDRESSES.contains(&self.function.name.as_str())
    }

    /// Whether `mpif.h` and `use mpi` have the routine. They lack the large-count variants.
    pub fn is_in_mpif(&self) -> bool {
        !self.function.name.ends_with("_c")
    }

    /// Returns the routine's specific names in `mpif.h` and `use mpi`, without the prefix. A
    /// routine that returns new memory has a second name, which takes a `type(c_ptr)` in place of
    /// an integer (MPI 5.0, section 9.2).
    pub fn mpif_names(&self) -> Vec<String> {
        let name = &self.function.name;
        let gives_memory = self.passed_arguments().any(|argument| argument.role == Role::Pointer);
        std::iter::once(name.clone()).chain(gives_memory.then(|| format!("{name}_cptr"))).collect()
    }

    /// Returns the routine's specific name in `mpi_f08`, without the prefix, if that module has it.
    pub fn f08_name(&self) -> Option<String> {
        let name = &self.function.name;
        let obsolete = self.has_integer_addresses() || OBSOLETE.contains(&name.as_str());
        // `MPI_Aint` and `MPI_Count` have the same kind, so some large-count variants would be
        // identical to the ordinary routine.
        let widens = |parameter: &Parameter| parameter.c.as_ref().is_some_and(|c| c.widens);
        let redundant = self.function.large && !self.function.parameters.iter().any(widens);
        let suffix = if self.has_buffer() { "f08ts" } else { "f08" };
        (!obsolete && !redundant).then(|| format!("{name}_{suffix}"))
    }
}

fn argument(function: &Function, parameter: &Parameter) -> Option<Argument> {
    let rust = parameter.rust.to_token_stream().to_string();
    let words: Vec<_> = rust.split(['&', '<', '>', ' ']).filter(|word| !word.is_empty()).collect();
    let (&base, wrappers) = words.split_last()?;
    let c = parameter.c.as_ref()?.declare("", function.large);
    let name = parameter.c_name();
    let integer_addresses = WITH_INTEGER_ADDRESSES.contains(&function.name.as_str());

    let role = match (base, name.as_str()) {
        (_, "argc") | ("ArgvPointer", _) => return None,
        ("Argv", _) if function.name == "Info_create_env" => return None,
        ("Argv", "array_of_commands") => Role::Commands,
        ("Argv", _) => Role::Arguments,
        ("Argvs", _) => Role::ArgumentTable,
        (_, "extra_state" | "attribute_val") => {
            Role::Integer((!integer_addresses).then_some("ADDRESS"))
        }
        (_, "logical_true" | "logical_false") | ("bool", _) => Role::Logical,
        (_, "baseptr") => Role::Pointer,
        (_, "buffer_addr") => Role::DetachedAddress,
        (_, "array_of_errcodes") => Role::ErrorCodes,
        (_, "buflen" | "pset_len") => Role::Length,
        (_, "indx" | "array_of_indices")
            if function.name.ends_with("any") || function.name.ends_with("some") =>
        {
            Role::Index
        }
        ("In" | "Memory", _) => Role::Buffer(section(function, &name)),
        ("Range", _) => Role::Ranges,
        ("Weights" | "WeightsOut", _) => Role::Weights,
        _ if c.contains("MPI_Status") => Role::Status,
        _ if c.contains("char") => Role::Text,
        _ if c.contains("_function") => Role::Callback(c.trim_end_matches([' ', '*']).into()),
        _ if c.contains("MPI_Aint") && integer_addresses => Role::IntegerAddress,
        _ if c.contains("MPI_Aint") => Role::Integer(Some("ADDRESS")),
        _ if c.contains("MPI_Offset") => Role::Integer(Some("OFFSET")),
        _ if c.contains("MPI_Count") => Role::Integer(Some("COUNT")),
        _ => {
            let kind = HANDLES.into_iter().find(|kind| c.contains(&format!("MPI_{kind} ")));
            kind.map_or(Role::Integer(None), Role::Handle)
        }
    };
    let wrapped = |wrapper| wrappers.contains(&wrapper);
    let is_read_too = ["position", "dims"].contains(&name.as_str()) && function.name != "Cart_get";
    let intent = match base {
        _ if c.starts_with("const") || role == Role::Ranges => Intent::In,
        _ if wrapped("InOut") || is_read_too => Intent::InOut,
        "Memory" if matches!(role, Role::Buffer(_)) => Intent::InOut,
        "Memory" if function.name.contains("_get") || function.name.contains("get_") => Intent::Out,
        "Memory" if matches!(role, Role::Pointer | Role::DetachedAddress) => Intent::Out,
        "Requests" | "StatusEdit" => Intent::InOut,
        _ if wrapped("Out") || wrapped("ArrayMut") || base.ends_with("Out") => Intent::Out,
        _ => Intent::In,
    };
    let is_array = c.contains('[') || base == "StatusesOut";
    Some(Argument { name: name.replace("indx", "index"), role, intent, is_array })
}

fn section(function: &Function, buffer: &str) -> Section {
    let name = function.name.trim_end_matches("_c");
    let one_element = ["Fetch_and_op", "Compare_and_swap"].contains(&name);
    let only_address_used = ["Get_address", "Address", "Free_mem", "Win_detach"].contains(&name);
    if one_element || only_address_used || name.ends_with("_end") {
        Section::FirstElement
    } else if buffer.ends_with("_addr") {
        Section::DerivedDatatype
    } else if buffer == "base"
        || name.contains("attach")
        || ["Psend_init", "Precv_init"].contains(&name)
    {
        Section::Refused
    } else {
        Section::Staged
    }
}
