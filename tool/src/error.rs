//! MPI_T's errors, which are returned and never reach an error handler.

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each variant is the `MPI_T_ERR_` code of the same name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("MPI_T is not initialised; call MPI_T_init_thread first")]
    NotInitialized,
    #[error("the variable's communicator no longer exists")]
    NotAccessible,
    #[error("{0}")]
    Invalid(String),
    #[error("the index is out of range")]
    InvalidIndex,
    #[error("the session was freed, or never created")]
    InvalidSession,
    #[error("the handle was freed, never allocated, or belongs to another session")]
    InvalidHandle,
    #[error("there is no variable or category of that name")]
    InvalidName,
    #[error("too many handles are allocated; free some")]
    OutOfHandles,
    #[error("too many sessions are open; free some")]
    OutOfSessions,
    #[error("the variable can be set only before MPI_Init")]
    CvarSetNotNow,
    #[error("the variable is read-only, or fixed by the override file")]
    CvarSetNever,
    #[error("the variable cannot be written or reset")]
    PvarNoWrite,
    #[error("the variable is continuous, and cannot be started or stopped")]
    PvarNoStartStop,
}
