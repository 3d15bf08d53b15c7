//! PMIx, through the site's own libpmix, which is loaded only when a launcher speaks it.
//!
//! In a large job the fence collects no data. A get then makes the launcher fetch one rank's value,
//! which PMIx calls a direct modex.

use std::cell::{RefCell, UnsafeCell};
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use convoy_core::bootstrap::HostMap;
use convoy_core::{Result, bail, ensure, error};

use super::{JobInfo, Launcher, placement};
use crate::pmix_abi::{
    self, BYTE_OBJECT, Bytes, Data, Info, LIBRARY_VARIABLE, OPERATION_SUCCEEDED, Proc, STRING,
    SUCCESS, UINT32, Value, WHOLE_JOB,
};

const SCOPE_GLOBAL: u8 = 3;
const ERR_TIMEOUT: c_int = -24;
const ERR_NOT_FOUND: c_int = -46;

/// The largest job whose fence collects every entry. That takes some tens of kilobytes for each
/// host, and saves a round trip between hosts at each first message.
const MAX_COLLECTED_RANKS: u32 = 256;

/// The pause before a get is retried, after the server has given up on it.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// How many values this process has put. The server keeps them even after `PMIx_Finalize`.
static PUT_COUNT: AtomicU32 = AtomicU32::new(0);

type FenceCallback = unsafe extern "C" fn(c_int, *mut c_void);
type GetCallback = unsafe extern "C" fn(c_int, *mut Value, *mut c_void);

struct Functions {
    init: unsafe extern "C" fn(*mut Proc, *const Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    get: unsafe extern "C" fn(
        *const Proc,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> c_int,
    fence_nb: unsafe extern "C" fn(
        *const Proc,
        usize,
        *const Info,
        usize,
        FenceCallback,
        *mut c_void,
    ) -> c_int,
    get_nb: unsafe extern "C" fn(
        *const Proc,
        *const c_char,
        *const Info,
        usize,
        GetCallback,
        *mut c_void,
    ) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const Proc, usize) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Functions {
    fn load() -> Result<Self, libloading::Error> {
        let library = pmix_abi::load_library()?;
        // SAFETY: the types are those of the standard's functions, and the library stays loaded.
        unsafe {
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                get: *library.get(b"PMIx_Get")?,
                fence_nb: *library.get(b"PMIx_Fence_nb")?,
                get_nb: *library.get(b"PMIx_Get_nb")?,
                abort: *library.get(b"PMIx_Abort")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            })
        }
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        // SAFETY: every status has a string, which is static.
        let reason = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        ensure!(
            status == SUCCESS,
            Other,
            "{call} failed: {reason}. Set {LIBRARY_VARIABLE} to the libpmix that the launcher \
             uses, or give srun --mpi=pmi2"
        );
        Ok(())
    }
}

struct Pmix {
    functions: Functions,
    me: Proc,
    size: u32,
    /// The nonblocking fence of the current round, once it has begun.
    fence: RefCell<Option<Arc<PendingCall>>>,
    /// The nonblocking gets of the current round, by rank.
    gets: RefCell<HashMap<u32, Arc<PendingCall>>>,
}

/// A copy of a value that the library returned.
#[derive(Clone)]
enum OwnedValue {
    Number(u32),
    Text(String),
    Bytes(Vec<u8>),
    Other,
}

impl OwnedValue {
    /// # Safety
    /// `value` is null, or points to a value whose kind names the live field of its union.
    unsafe fn copy_of(value: *const Value) -> Self {
        // SAFETY: the caller promises so.
        unsafe {
            match value.as_ref() {
                Some(Value { kind: UINT32, data }) => Self::Number(data.number),
                Some(Value { kind: STRING, data }) if !data.text.is_null() => {
                    Self::Text(CStr::from_ptr(data.text).to_string_lossy().into_owned())
                }
                Some(Value { kind: BYTE_OBJECT, data }) if !data.bytes.start.is_null() => {
                    Self::Bytes(
                        std::slice::from_raw_parts(data.bytes.start, data.bytes.length).into(),
                    )
                }
                _ => Self::Other,
            }
        }
    }
}

/// The status and the value with which a call has ended.
type Outcome = (c_int, OwnedValue);

/// A nonblocking call. The library's thread runs its callback, and may read its arguments till
/// then.
struct PendingCall {
    process: Proc,
    key: CString,
    /// The directive that makes a fence collect data. The library may mark it as processed.
    collect: UnsafeCell<Info>,
    outcome: OnceLock<Outcome>,
}

// SAFETY: the directive holds no pointer, and only the library touches it.
unsafe impl Send for PendingCall {}
// SAFETY: as for `Send`.
unsafe impl Sync for PendingCall {}

impl PendingCall {
    /// `call` makes the call with the given data for its callback, and returns the call's status.
    fn start(
        process: Proc,
        key: &str,
        call: impl FnOnce(&Self, *mut c_void) -> c_int,
    ) -> Arc<Self> {
        let pending = Arc::new(Self {
            process,
            key: c_key(key),
            collect: Info::flag("pmix.collect").into(),
            outcome: OnceLock::new(),
        });
        let data = Arc::into_raw(pending.clone()).cast_mut().cast();
        let status = call(&pending, data);
        if status != SUCCESS {
            let status = if status == OPERATION_SUCCEEDED { SUCCESS } else { status };
            // SAFETY: the library runs the callback only if the call returned `SUCCESS`.
            unsafe { Self::on_fence(status, data) };
        }
        pending
    }

    /// # Safety
    /// `data` is from [`PendingCall::start`], and is used once. `value` is as
    /// [`OwnedValue::copy_of`] needs.
    unsafe extern "C" fn on_get(status: c_int, value: *mut Value, data: *mut c_void) {
        let value = if status == SUCCESS { value } else { null_mut() };
        // SAFETY: the caller promises so. The value stays the library's.
        let (pending, found) =
            unsafe { (Arc::from_raw(data.cast::<Self>()), OwnedValue::copy_of(value)) };
        pending.outcome.get_or_init(|| (status, found));
    }

    /// # Safety
    /// `data` is from [`PendingCall::start`], and is used once.
    unsafe extern "C" fn on_fence(status: c_int, data: *mut c_void) {
        // SAFETY: the caller promises so.
        unsafe { Self::on_get(status, null_mut(), data) }
    }
}

pub(super) fn connect() -> Result<(Box<dyn Launcher>, JobInfo)> {
    let functions = Functions::load().map_err(|cause| {
        error!(
            Other,
            "the launcher speaks PMIx, and libpmix cannot be loaded: {cause}. Set \
             {LIBRARY_VARIABLE} to its path, or give srun --mpi=pmi2"
        )
    })?;
    let mut me = Proc { namespace: [0; 256], rank: 0 };
    // SAFETY: `me` is writable, and no directives are passed.
    functions.check("PMIx_Init", unsafe { (functions.init)(&mut me, null(), 0) })?;
    let pmix = Pmix { functions, me, size: 0, fence: RefCell::default(), gets: RefCell::default() };
    let size = pmix.number(WHOLE_JOB, c"pmix.job.size");
    let namespace = me.namespace.iter().map(|letter| letter.to_ne_bytes()[0]);
    let namespace: Vec<_> = namespace.take_while(|&letter| letter != 0).collect();
    let info = JobInfo {
        name: String::from_utf8_lossy(&namespace).into_owned(),
        rank: me.rank,
        size: size.ok_or_else(|| error!(Other, "the PMIx launcher did not give the job's size"))?,
        app_number: pmix.number(me.rank, c"pmix.appnum"),
        universe_size: pmix.number(WHOLE_JOB, c"pmix.univ.size"),
    };
    Ok((Box::new(Pmix { size: info.size, ..pmix }), info))
}

impl Pmix {
    fn blocking_get(&self, rank: u32, key: &CStr, directives: &[Info]) -> Outcome {
        let (owner, mut value) = (Proc { rank, ..self.me }, null_mut());
        let first = if directives.is_empty() { null() } else { directives.as_ptr() };
        // SAFETY: every pointer is to a live value of its type.
        let status = unsafe {
            (self.functions.get)(&owner, key.as_ptr(), first, directives.len(), &mut value)
        };
        if status != SUCCESS {
            return (status, OwnedValue::Other);
        }
        // SAFETY: the value is ours, its kind names the live field of the union, and both it and
        // what it points to come from malloc.
        unsafe {
            let found = OwnedValue::copy_of(value);
            match found {
                OwnedValue::Text(_) => libc::free((*value).data.text.cast_mut().cast()),
                OwnedValue::Bytes(_) => libc::free((*value).data.bytes.start.cast_mut().cast()),
                OwnedValue::Number(_) | OwnedValue::Other => {}
            }
            libc::free(value.cast());
            (status, found)
        }
    }

    /// Looks in the data that the launcher gave the library at start-up, and never asks the server.
    fn job_data(&self, rank: u32, key: &CStr) -> OwnedValue {
        self.blocking_get(rank, key, &[Info::flag("pmix.optional")]).1
    }

    fn read_host_map(&self) -> Option<HostMap> {
        if let OwnedValue::Text(text) = self.job_data(WHOLE_JOB, c"pmix.anlmap")
            && let Some(hosts) = placement::parse_mapping(self.size, &text)
        {
            return Some(hosts);
        }
        let host_of = |rank| match self.job_data(rank, c"pmix.nodeid") {
            OwnedValue::Number(host) => Some(host),
            _ => None,
        };
        let hosts = HostMap::from_hosts((0..self.size).map_while(host_of));
        (hosts.size() == self.size).then_some(hosts)
    }

    fn number(&self, rank: u32, key: &CStr) -> Option<u32> {
        match self.blocking_get(rank, key, &[]).1 {
            OwnedValue::Number(number) => Some(number),
            _ => None,
        }
    }

    /// Interprets the outcome of a get. A server may give up on a rank that has not put its value.
    fn decode_get(&self, rank: u32, (status, found): Outcome) -> Result<Poll<Vec<u8>>> {
        let is_fenced = self.fence.borrow().as_ref().is_some_and(|it| it.outcome.get().is_some());
        if matches!(status, ERR_TIMEOUT | ERR_NOT_FOUND) && !is_fenced {
            return Ok(Poll::Pending);
        }
        self.functions.check("PMIx_Get", status)?;
        let OwnedValue::Bytes(mut bytes) = found else {
            bail!(Other, "the launcher's store has garbled the entry of rank {rank}")
        };
        bytes.pop();
        Ok(Poll::Ready(bytes))
    }

    /// Whether this process has put more than one value. A server fetches each rank's values only
    /// once, so later ones arrive only with a fence.
    fn has_put_more_than_once(&self) -> bool {
        PUT_COUNT.load(Relaxed) > 1
    }

    /// Begins the fence of the current round, unless that has been done.
    fn begin_fence(&self) -> Arc<PendingCall> {
        let collects = self.size <= MAX_COLLECTED_RANKS || self.has_put_more_than_once();
        let call = |PendingCall { process, collect, .. }: &PendingCall, data| {
            let (directives, count) =
                if collects { (collect.get().cast_const(), 1) } else { (null(), 0) };
            // SAFETY: the arguments last until the callback has run.
            unsafe {
                (self.functions.fence_nb)(
                    process,
                    1,
                    directives,
                    count,
                    PendingCall::on_fence,
                    data,
                )
            }
        };
        let everyone = Proc { rank: WHOLE_JOB, ..self.me };
        self.fence
            .borrow_mut()
            .get_or_insert_with(|| PendingCall::start(everyone, "", call))
            .clone()
    }
}

fn c_key(key: &str) -> CString {
    CString::new(key).expect("a key has no NUL")
}

impl Launcher for Pmix {
    fn host_map(&self) -> Result<Option<HostMap>> {
        /// The library has no map if it is initialized again after `PMIx_Finalize`.
        static HOSTS: OnceLock<Option<HostMap>> = OnceLock::new();
        Ok(HOSTS.get_or_init(|| self.read_host_map()).clone())
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        PUT_COUNT.fetch_add(1, Relaxed);
        self.fence.take();
        self.gets.take();
        // With a byte added, no value is empty, which versions of PMIx treat differently.
        let (functions, key, padded) = (&self.functions, c_key(key), [value, &[0]].concat());
        let bytes = Bytes { start: padded.as_ptr(), length: padded.len() };
        let value = Value { kind: BYTE_OBJECT, data: Data { bytes } };
        // SAFETY: every pointer is to a live value of its type, and the library copies what it
        // keeps.
        unsafe {
            functions.check("PMIx_Put", (functions.put)(SCOPE_GLOBAL, key.as_ptr(), &value))?;
            functions.check("PMIx_Commit", (functions.commit)())
        }
    }

    /// Every put is committed already.
    fn commit(&self) -> Result<()> {
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        self.functions.check("PMIx_Fence", self.begin_fence().outcome.wait().0)
    }

    fn get(&self, key: &str, rank: u32) -> Result<Vec<u8>> {
        if self.has_put_more_than_once() {
            self.fence()?;
        }
        loop {
            match self.decode_get(rank, self.blocking_get(rank, &c_key(key), &[]))? {
                Poll::Ready(value) => return Ok(value),
                Poll::Pending => std::thread::sleep(RETRY_PAUSE),
            }
        }
    }

    fn poll_fence(&self) -> Result<Poll<()>> {
        match self.begin_fence().outcome.get() {
            Some(&(status, _)) => self.functions.check("PMIx_Fence", status).map(Poll::Ready),
            None => Ok(Poll::Pending),
        }
    }

    fn poll_get(&self, key: &str, rank: u32) -> Result<Poll<Vec<u8>>> {
        if self.has_put_more_than_once() && self.poll_fence()?.is_pending() {
            return Ok(Poll::Pending);
        }
        let mut gets = self.gets.borrow_mut();
        // SAFETY: the arguments last until the callback has run.
        let call = |PendingCall { process, key, .. }: &PendingCall, data| unsafe {
            (self.functions.get_nb)(process, key.as_ptr(), null(), 0, PendingCall::on_get, data)
        };
        let start = || PendingCall::start(Proc { rank, ..self.me }, key, call);
        let outcome = gets.entry(rank).or_insert_with(start).outcome.get().cloned();
        let Some(outcome) = outcome else { return Ok(Poll::Pending) };
        gets.remove(&rank);
        self.decode_get(rank, outcome)
    }

    fn abort(&self, status: u8) {
        // SAFETY: the message is a C string, and an empty list of processes means the whole job.
        unsafe {
            (self.functions.abort)(status.into(), c"the job was aborted".as_ptr(), null(), 0)
        };
    }

    fn finalize(&self) {
        // SAFETY: no directives are passed.
        unsafe { (self.functions.finalize)(null(), 0) };
    }
}
