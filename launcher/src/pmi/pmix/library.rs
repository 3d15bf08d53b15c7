//! Drives the server in libpmix, by the PMIx standard's ABI.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut, slice_from_raw_parts};
use std::sync::{Mutex, OnceLock};

use bytes::Bytes;
use convoy_bootstrap::pmix_abi::{
    self, Info, LIBRARY_VARIABLE, OPERATION_SUCCEEDED, Proc, SUCCESS, Value, WHOLE_JOB,
};
use libloading::os::unix::Library;
use rustix::process::{getegid, geteuid};

use super::{SERVER_NAMESPACE, report};
use crate::Result;
use crate::pmi::{Event, PmiJob};

const ERR_NOT_SUPPORTED: c_int = -47;

type Opaque = *mut c_void;
type Release = unsafe extern "C" fn(Opaque);
type FenceCallback = unsafe extern "C" fn(c_int, *const u8, usize, Opaque, Release, Opaque);

/// `pmix_server_module_t`. The library refuses the requests whose functions are null.
#[repr(C)]
struct Module {
    client_connected: unsafe extern "C" fn(*const Proc) -> c_int,
    client_finalized: unsafe extern "C" fn(*const Proc) -> c_int,
    abort: unsafe extern "C" fn(*const Proc, Opaque, c_int) -> c_int,
    fence: unsafe extern "C" fn(
        *const Proc,
        usize,
        *const Info,
        usize,
        *const u8,
        usize,
        FenceCallback,
        Opaque,
    ) -> c_int,
    others: [usize; 60],
}

static MODULE: Module = Module {
    client_connected: on_connect,
    client_finalized: on_finalize,
    abort: on_abort,
    fence: on_fence,
    others: [0; _],
};
static JOB: OnceLock<PmiJob> = OnceLock::new();
/// The callback of the fence that is under way, and the address of its argument.
static FENCE: Mutex<Option<(FenceCallback, usize)>> = Mutex::new(None);

struct Functions {
    init: unsafe extern "C" fn(*const Module, *const Info, usize) -> c_int,
    register_job:
        unsafe extern "C" fn(*const c_char, c_int, *const Info, usize, Opaque, Opaque) -> c_int,
    register_client: unsafe extern "C" fn(*const Proc, u32, u32, Opaque, Opaque, Opaque) -> c_int,
    setup_fork: unsafe extern "C" fn(*const Proc, *mut *mut *const c_char) -> c_int,
}

impl Functions {
    fn load(library: &Library) -> Result<Self, libloading::Error> {
        // SAFETY: the types are those of the standard's functions.
        unsafe {
            Ok(Self {
                init: *library.get(b"PMIx_server_init")?,
                register_job: *library.get(b"PMIx_server_register_nspace")?,
                register_client: *library.get(b"PMIx_server_register_client")?,
                setup_fork: *library.get(b"PMIx_server_setup_fork")?,
            })
        }
    }
}

/// Starts the server, and returns its port. An error says what the rank lacks.
pub fn start(job: &PmiJob) -> Result<u16> {
    let job = JOB.get_or_init(|| job.clone());
    let functions = pmix_abi::load_library().and_then(Functions::load).map_err(|cause| {
        format!(
            "runs on an MPI library that speaks PMIx, and libpmix cannot be loaded to serve it \
             ({cause}); install it, set {LIBRARY_VARIABLE}, or give --abi openmpi"
        )
    })?;
    let check = |call, status| match status {
        SUCCESS | OPERATION_SUCCEEDED => Ok(()),
        _ => Err(format!("needs a PMIx server, and {call} failed with status {status}")),
    };
    let (first_rank, _) = job.local_ranks[0];
    let own = [
        Info::new("pmix.srv.nspace", text(SERVER_NAMESPACE)),
        Info::new("pmix.srv.rank", Value::rank(0)),
        Info::new("pmix.hname", text(&job.host_names[job.hosts.host_of(first_rank) as usize])),
    ];
    let (about_job, process) = (describe(job), |rank| Proc::new(&job.name, rank));
    let (count, mut variables) = (job.local_ranks.len() as c_int, null_mut());
    // SAFETY: every pointer is to live values of its type. With no callback, each call blocks.
    unsafe {
        check("PMIx_server_init", (functions.init)(&MODULE, own.as_ptr(), own.len()))?;
        let (name, none) = (process(WHOLE_JOB).namespace, null_mut());
        let status = (functions.register_job)(
            name.as_ptr(),
            count,
            about_job.as_ptr(),
            about_job.len(),
            none,
            none,
        );
        check("PMIx_server_register_nspace", status)?;
        for &(rank, _) in &job.local_ranks {
            let (user, group) = (geteuid().as_raw(), getegid().as_raw());
            let status = (functions.register_client)(&process(rank), user, group, none, none, none);
            check("PMIx_server_register_client", status)?;
        }
        check(
            "PMIx_server_setup_fork",
            (functions.setup_fork)(&process(first_rank), &mut variables),
        )?;
    }
    // SAFETY: the library has made an array of C strings that ends with a null pointer.
    let variable =
        |index| unsafe { variables.add(index).read().as_ref().map(|it| CStr::from_ptr(it)) };
    let port = |variable: &CStr| {
        variable.to_str().ok()?.strip_prefix("PMIX_SERVER_URI4")?.rsplit_once(':')?.1.parse().ok()
    };
    (0..)
        .map_while(variable)
        .find_map(port)
        .ok_or_else(|| "needs a PMIx server, which takes libpmix 4 or later".into())
}

/// Returns what the library must know of the job. Of other hosts' ranks it gets only the two maps.
fn describe(job: &PmiJob) -> Vec<Info> {
    let ranks_on =
        |host| Vec::from_iter(job.hosts.ranks_on(host).map(|it| it.to_string())).join(",");
    let ranks_by_host = Vec::from_iter((0..job.hosts.host_count()).map(ranks_on));
    let (first_rank, _) = job.local_ranks[0];
    let host = job.hosts.host_of(first_rank);
    let mut about_job = vec![
        Info::new("pmix.jobid", text(&job.name)),
        Info::new("pmix.job.size", Value::number(job.hosts.size())),
        Info::new("pmix.univ.size", Value::number(job.universe_size)),
        Info::new("pmix.max.size", Value::number(job.universe_size)),
        Info::new("pmix.num.nodes", Value::number(job.hosts.host_count())),
        Info::new("pmix.local.size", Value::number(job.local_ranks.len() as u32)),
        Info::new("pmix.lpeers", text(&ranks_by_host[host as usize])),
        Info::new("pmix.lldr", Value::rank(first_rank)),
        Info::new("pmix.nmap", text(&format!("raw:{}", job.host_names.join(",")))),
        Info::new("pmix.pmap", text(&format!("raw:{}", ranks_by_host.join(";")))),
    ];
    for (index, &(rank, app_number)) in (0..).zip(&job.local_ranks) {
        let about_rank = vec![
            Info::new("pmix.rank", Value::rank(rank)),
            Info::new("pmix.appnum", Value::number(app_number)),
            Info::new("pmix.lrank", Value::short(index)),
            Info::new("pmix.nrank", Value::short(index)),
            Info::new("pmix.nodeid", Value::number(host)),
        ];
        about_job.push(Info::new("pmix.pdata", Value::array(about_rank)));
    }
    about_job
}

/// Returns a value that lasts as long as the process, since the library may keep a pointer to it.
fn text(text: &str) -> Value {
    Value::text(Box::leak(CString::new(text).unwrap_or_default().into_boxed_c_str()))
}

/// Ends the fence that is under way, with the data of all hosts.
pub fn end_fence(data: Bytes) {
    unsafe extern "C" fn release(data: Opaque) {
        // SAFETY: the library calls this once, with the box from below.
        drop(unsafe { Box::from_raw(data.cast::<Bytes>()) });
    }
    let fence = FENCE.lock().expect("nothing panics with it").take();
    if let Some((callback, argument)) = fence {
        let (start, length) = (if data.is_empty() { null() } else { data.as_ptr() }, data.len());
        let owner = Box::into_raw(Box::new(data)).cast();
        // SAFETY: the callback is called once, and the bytes last until it has them released.
        unsafe { callback(SUCCESS, start, length, argument as Opaque, release, owner) };
    }
}

// The library calls these on its own thread, with valid pointers. It passes further arguments, which
// the C calling convention lets a function leave out.

unsafe extern "C" fn on_connect(process: *const Proc) -> c_int {
    // SAFETY: the pointer is valid.
    report(unsafe { (*process).rank }, Event::Joined("PMIx".into()));
    OPERATION_SUCCEEDED
}

unsafe extern "C" fn on_finalize(process: *const Proc) -> c_int {
    // SAFETY: the pointer is valid.
    report(unsafe { (*process).rank }, Event::Finalized);
    OPERATION_SUCCEEDED
}

unsafe extern "C" fn on_abort(process: *const Proc, _: Opaque, status: c_int) -> c_int {
    // SAFETY: the pointer is valid.
    report(unsafe { (*process).rank }, Event::abort_with(status));
    // The rank waits for an answer until it is ended.
    SUCCESS
}

unsafe extern "C" fn on_fence(
    members: *const Proc,
    count: usize,
    _directives: *const Info,
    _: usize,
    data: *const u8,
    length: usize,
    callback: FenceCallback,
    argument: Opaque,
) -> c_int {
    let job = JOB.get().expect("the server has been started");
    // SAFETY: a fence has a member.
    let is_of_whole_job =
        count == job.hosts.size() as usize || unsafe { (*members).rank } == WHOLE_JOB;
    let mut fence = FENCE.lock().expect("nothing panics with it");
    if !is_of_whole_job || fence.is_some() {
        return ERR_NOT_SUPPORTED;
    }
    *fence = Some((callback, argument as usize));
    // SAFETY: the data has this length, unless there is none.
    let data = unsafe { slice_from_raw_parts(data, length).as_ref() }.unwrap_or_default();
    report(job.local_ranks[0].0, Event::Fence(Bytes::copy_from_slice(data)));
    SUCCESS
}
