//! Errors: an MPI class, and a sentence that names the cause and the remedy.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The details are boxed, so that a `Result<()>` fits in a register.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    class: Class,
    message: String,
    user_code: Option<i32>,
}

impl Error {
    #[cold]
    #[inline(never)]
    pub fn new(class: Class, message: impl fmt::Display) -> Self {
        Self(Box::new(Details { class, message: message.to_string(), user_code: None }))
    }

    /// Makes an error whose code is the program's own, and goes back to the program unchanged.
    #[cold]
    pub fn with_code(code: i32, message: impl fmt::Display) -> Self {
        let mut error = Self::new(Class::Other, message);
        error.0.user_code = Some(code);
        error
    }

    pub fn class(&self) -> Class {
        self.0.class
    }

    pub fn user_code(&self) -> Option<i32> {
        self.0.user_code
    }

    /// Puts what was being done in front of the message.
    #[cold]
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.0.message = format!("{doing}: {}", self.0.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`]: `error!(Rank, "rank {rank} is negative")`.
#[macro_export]
macro_rules! error {
    ($class:ident, $($message:tt)+) => {
        $crate::Error::new($crate::Class::$class, format_args!($($message)+))
    };
}

/// Returns an [`Error`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

/// Returns an [`Error`] unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            $crate::bail!($($error)+);
        }
    };
}

macro_rules! classes {
    ($($class:ident $name:literal $meaning:literal,)+) => {
        /// MPI's error classes. Each ABI gives them its own numbers.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum Class {
            $($class,)+
        }

        impl Class {
            /// Every class, in the order of the standard ABI's numbers.
            pub const ALL: &[Self] = &[$(Self::$class,)+];

            /// The name of the class in C.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$class => $name,)+
                }
            }

            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$class => $meaning,)+
                }
            }
        }
    };
}

classes! {
    Buffer "MPI_ERR_BUFFER" "invalid buffer",
    Count "MPI_ERR_COUNT" "invalid count",
    Type "MPI_ERR_TYPE" "invalid datatype",
    Tag "MPI_ERR_TAG" "invalid tag",
    Comm "MPI_ERR_COMM" "invalid communicator",
    Rank "MPI_ERR_RANK" "invalid rank",
    Request "MPI_ERR_REQUEST" "invalid request",
    Root "MPI_ERR_ROOT" "invalid root",
    Group "MPI_ERR_GROUP" "invalid group",
    Op "MPI_ERR_OP" "invalid reduction operation",
    Topology "MPI_ERR_TOPOLOGY" "invalid topology",
    Dims "MPI_ERR_DIMS" "invalid dimensions",
    Arg "MPI_ERR_ARG" "invalid argument",
    Unknown "MPI_ERR_UNKNOWN" "unknown error",
    Truncate "MPI_ERR_TRUNCATE" "message truncated",
    Other "MPI_ERR_OTHER" "error of no other class",
    Intern "MPI_ERR_INTERN" "internal error",
    Pending "MPI_ERR_PENDING" "request still pending",
    InStatus "MPI_ERR_IN_STATUS" "see the error field of each status",
    Access "MPI_ERR_ACCESS" "permission denied",
    Amode "MPI_ERR_AMODE" "invalid access mode",
    Assert "MPI_ERR_ASSERT" "invalid assertion",
    BadFile "MPI_ERR_BAD_FILE" "invalid file name",
    Base "MPI_ERR_BASE" "invalid base address",
    Conversion "MPI_ERR_CONVERSION" "data conversion failed",
    Disp "MPI_ERR_DISP" "invalid displacement",
    DupDatarep "MPI_ERR_DUP_DATAREP" "data representation already registered",
    FileExists "MPI_ERR_FILE_EXISTS" "file exists",
    FileInUse "MPI_ERR_FILE_IN_USE" "file in use",
    File "MPI_ERR_FILE" "invalid file handle",
    InfoKey "MPI_ERR_INFO_KEY" "invalid info key",
    InfoNokey "MPI_ERR_INFO_NOKEY" "no such info key",
    InfoValue "MPI_ERR_INFO_VALUE" "invalid info value",
    Info "MPI_ERR_INFO" "invalid info object",
    Io "MPI_ERR_IO" "input or output failed",
    Keyval "MPI_ERR_KEYVAL" "invalid attribute key",
    Locktype "MPI_ERR_LOCKTYPE" "invalid lock type",
    Name "MPI_ERR_NAME" "no such service name",
    NoMem "MPI_ERR_NO_MEM" "out of memory",
    NotSame "MPI_ERR_NOT_SAME" "the ranks disagree",
    NoSpace "MPI_ERR_NO_SPACE" "no space left",
    NoSuchFile "MPI_ERR_NO_SUCH_FILE" "no such file",
    Port "MPI_ERR_PORT" "invalid port",
    Quota "MPI_ERR_QUOTA" "quota exceeded",
    ReadOnly "MPI_ERR_READ_ONLY" "read-only file",
    RmaAttach "MPI_ERR_RMA_ATTACH" "memory cannot be attached",
    RmaConflict "MPI_ERR_RMA_CONFLICT" "conflicting accesses to a window",
    RmaRange "MPI_ERR_RMA_RANGE" "access outside the window",
    RmaShared "MPI_ERR_RMA_SHARED" "memory cannot be shared",
    RmaSync "MPI_ERR_RMA_SYNC" "wrong synchronisation of a window",
    Service "MPI_ERR_SERVICE" "invalid service name",
    Size "MPI_ERR_SIZE" "invalid size",
    Spawn "MPI_ERR_SPAWN" "processes could not be started",
    UnsupportedDatarep "MPI_ERR_UNSUPPORTED_DATAREP" "unsupported data representation",
    UnsupportedOperation "MPI_ERR_UNSUPPORTED_OPERATION" "unsupported operation",
    Win "MPI_ERR_WIN" "invalid window",
    RmaFlavor "MPI_ERR_RMA_FLAVOR" "wrong kind of window",
    ProcAborted "MPI_ERR_PROC_ABORTED" "a peer process was lost",
    ValueTooLarge "MPI_ERR_VALUE_TOO_LARGE" "value too large for its argument",
    Session "MPI_ERR_SESSION" "invalid session",
    Errhandler "MPI_ERR_ERRHANDLER" "invalid error handler",
    Abi "MPI_ERR_ABI" "wrong use of the ABI",
    ProcFailed "MPIX_ERR_PROC_FAILED" "a process has failed",
    ProcFailedPending "MPIX_ERR_PROC_FAILED_PENDING" "a possible sender has failed, and the receive is still pending",
    Revoked "MPIX_ERR_REVOKED" "the communicator is revoked",
}

impl Class {
    /// Whether the cause is the loss of a process, or a revocation.
    pub fn is_process_failure(self) -> bool {
        matches!(
            self,
            Self::ProcAborted | Self::ProcFailed | Self::ProcFailedPending | Self::Revoked
        )
    }

    /// Whether a collective may have failed so on only some of its ranks, and half-way. An error of
    /// another class comes from wrong arguments, and is raised after the rank has done its part.
    pub fn may_differ_between_ranks(self) -> bool {
        self == Self::NoMem || self.is_process_failure()
    }
}
