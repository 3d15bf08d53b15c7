//! Offers debuggers the table of the job's processes, through the MPIR interface (`mpir.c`).

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null;
use std::time::{Duration, Instant};

const DEBUG_SPAWNED: c_int = 1;
const DEBUG_ABORTING: c_int = 2;
/// How long the debugger's breakpoint waits for more ranks to reach `MPI_Init`. Only there is it
/// known which process is the rank, and which a wrapper around it.
const JOIN_GRACE: Duration = Duration::from_secs(3);

#[repr(C)]
#[derive(Clone, Copy)]
struct ProcessDescriptor {
    host_name: *const c_char,
    executable_name: *const c_char,
    pid: c_int,
}

unsafe extern "C" {
    static mut MPIR_proctable: *const ProcessDescriptor;
    static mut MPIR_proctable_size: c_int;
    static MPIR_being_debugged: c_int;
    static mut MPIR_debug_state: c_int;
    static mut MPIR_debug_abort_string: *const c_char;
    safe fn MPIR_Breakpoint();
}

pub fn is_being_debugged() -> bool {
    // SAFETY: the variable is an `int`, which only a debugger writes.
    unsafe { (&raw const MPIR_being_debugged).read_volatile() != 0 }
}

/// Tells a debugger that the job is about to be ended.
pub fn report_abort() {
    if is_being_debugged() {
        // SAFETY: only the main thread uses the variables, and the string is static.
        unsafe {
            MPIR_debug_abort_string = c"the job has failed".as_ptr();
            MPIR_debug_state = DEBUG_ABORTING;
        }
        MPIR_Breakpoint();
    }
}

/// The table is always kept, since a debugger may attach to mpiexec at any time.
#[derive(Default)]
pub struct ProcessTable {
    entries: Vec<ProcessDescriptor>,
    /// The text that the entries point to.
    strings: HashMap<Vec<u8>, CString>,
    unstarted_ranks: usize,
    /// How many ranks have yet to join or exit, while they are held for a debugger.
    awaited_ranks: Option<usize>,
    pub breakpoint_at: Option<Instant>,
}

impl ProcessTable {
    pub fn new(size: usize, holds_ranks: bool) -> Self {
        let unknown = ProcessDescriptor { host_name: null(), executable_name: null(), pid: 0 };
        Self {
            entries: vec![unknown; size],
            strings: HashMap::new(),
            unstarted_ranks: size,
            awaited_ranks: holds_ranks.then_some(size),
            breakpoint_at: None,
        }
    }

    pub fn record(&mut self, rank: u32, host: &str, pid: i32, program: &Path) {
        let host_name = self.intern(host.as_bytes());
        let executable_name = self.intern(program.as_os_str().as_bytes());
        let entry = ProcessDescriptor { host_name, executable_name, pid };
        if std::mem::replace(&mut self.entries[rank as usize], entry).pid == 0 {
            self.unstarted_ranks -= 1;
        }
        if self.unstarted_ranks == 0 {
            // SAFETY: only the main thread uses the variables, and `drop` withdraws the table.
            unsafe {
                (MPIR_proctable, MPIR_proctable_size) =
                    (self.entries.as_ptr(), self.entries.len() as c_int);
            }
            self.schedule_breakpoint();
        }
    }

    fn intern(&mut self, text: &[u8]) -> *const c_char {
        let copy = || CString::new(text).unwrap_or_default();
        self.strings.entry(text.into()).or_insert_with(copy).as_ptr()
    }

    /// Notes that a rank has joined, or has exited without joining.
    pub fn note_arrival(&mut self) {
        self.awaited_ranks = self.awaited_ranks.map(|awaited| awaited.saturating_sub(1));
        self.schedule_breakpoint();
    }

    fn schedule_breakpoint(&mut self) {
        let awaited = self.awaited_ranks.filter(|_| self.unstarted_ranks == 0);
        let delay = |awaited| if awaited == 0 { Duration::ZERO } else { JOIN_GRACE };
        self.breakpoint_at = awaited.map(|awaited| Instant::now() + delay(awaited));
    }

    /// Stops in the debugger if that is due, and then returns true: the ranks may go on.
    pub fn break_if_due(&mut self, now: Instant) -> bool {
        let is_due = self.breakpoint_at.take_if(|due| *due <= now).is_some();
        if is_due {
            self.awaited_ranks = None;
            // SAFETY: only the main thread uses the variable.
            unsafe { MPIR_debug_state = DEBUG_SPAWNED };
            MPIR_Breakpoint();
        }
        is_due
    }
}

impl Drop for ProcessTable {
    fn drop(&mut self) {
        // SAFETY: only the main thread uses the variables.
        unsafe { (MPIR_proctable, MPIR_proctable_size) = (null(), 0) };
    }
}
