//! Mock launchers. Each answers a get with the entry that the real rank has put, but with the key
//! `sm` renamed, since no other rank exists to receive shared memory.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::IntoRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use convoy_bootstrap::wire::{self, Decoder, Reply, Request, Welcome};
use convoy_core::bootstrap::HostMap;
use convoy_core::peer::ModexEntry;

use crate::{RANKS_PER_HOST, allocation};

#[derive(Clone, Copy)]
pub struct Job {
    pub size: u32,
    pub rank: u32,
}

impl Job {
    fn mapping(&self) -> String {
        format!("(vector,(0,{},{RANKS_PER_HOST}))", self.size.div_ceil(RANKS_PER_HOST))
    }
}

/// Returns how many requests the launcher has had.
pub type Requests = fn() -> usize;

static REQUESTS: AtomicUsize = AtomicUsize::new(0);

fn set_variable(name: &str, value: impl AsRef<OsStr>) {
    // SAFETY: the process runs one test, and no other thread reads the environment yet.
    unsafe { std::env::set_var(name, value) }
}

fn serve(server: impl FnOnce() + Send + 'static) -> Requests {
    std::thread::spawn(|| {
        allocation::ignore_this_thread();
        server()
    });
    || REQUESTS.load(SeqCst)
}

pub fn agent(job: Job) -> Requests {
    let name = convoy_bootstrap::agent_socket_name(job.size as usize).unwrap();
    let listener =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    set_variable(wire::AGENT_VARIABLE, name);
    set_variable(wire::RANK_VARIABLE, job.rank.to_string());
    serve(move || {
        let [_lifeline, mut socket] = [(); 2].map(|()| listener.accept().unwrap().0);
        let (mut decoder, mut own) = (Decoder::new(wire::MAX_REQUEST), ModexEntry::default());
        while let Ok(request) = decoder.receive(&socket) {
            REQUESTS.fetch_add(1, SeqCst);
            let reply = match request {
                Request::Join { .. } => Reply::Welcome(Welcome {
                    id: 1,
                    is_fault_tolerant: false,
                    is_savable: false,
                    secret: [2; 32],
                    hosts: HostMap::from_hosts((0..job.size).map(|rank| rank / RANKS_PER_HOST)),
                    host_name: "here".into(),
                    app_number: 0,
                    universe_size: job.size,
                    oversubscribed: false,
                    parent_port: None,
                }),
                Request::Put(entry) => {
                    own = ModexEntry::from(entry).without("sm");
                    continue;
                }
                Request::Fence => Reply::Fenced,
                Request::Get { rank } => Reply::Entry { rank, entry: own.as_bytes().into() },
                _ => continue,
            };
            socket.write_all(&wire::encode(&reply)).unwrap();
        }
    })
}

pub fn pmi1(job: Job) -> Requests {
    serve_pmi(job, |socket, mut store| {
        for line in socket.try_clone().map(BufReader::new).unwrap().lines().map_while(Result::ok) {
            REQUESTS.fetch_add(1, SeqCst);
            let request = fields(&line, ' ');
            let reply = match request["cmd"] {
                "get_appnum" => "appnum appnum=0".into(),
                "get_universe_size" => "universe_size size=-1".into(),
                "get_my_kvsname" => "my_kvsname kvsname=job".into(),
                "barrier_in" => "barrier_out".into(),
                "get" => format!("get_result rc=0 value={}", store.get(request["key"])),
                "put" => {
                    store.put(request["key"], request["value"]);
                    "put_result rc=0".into()
                }
                other => panic!("the rank sent {other}"),
            };
            writeln!(&*socket, "cmd={reply}").unwrap();
        }
    })
}

pub fn pmi2(job: Job) -> Requests {
    set_variable("PMI_JOBID", "1.0");
    serve_pmi(job, |socket, mut store| {
        let read = |len| {
            let mut bytes = vec![0; len];
            (&*socket).read_exact(&mut bytes).ok().and_then(|()| String::from_utf8(bytes).ok())
        };
        while let Some(text) = read(6).and_then(|len| read(len.trim().parse().ok()?)) {
            REQUESTS.fetch_add(1, SeqCst);
            let request = fields(&text, ';');
            let reply = match request["cmd"] {
                "fullinit" => format!("rank={};size={};", store.job.rank, store.job.size),
                "info-getjobattr" if request["key"] == "universeSize" => "found=FALSE;".into(),
                "info-getjobattr" | "kvs-get" => format!("value={};", store.get(request["key"])),
                "kvs-fence" => String::new(),
                "kvs-put" => {
                    store.put(request["key"], request["value"]);
                    String::new()
                }
                other => panic!("the rank sent {other}"),
            };
            let reply = format!("cmd={}-response;{reply}", request["cmd"]);
            write!(&*socket, "{:<6}{reply}", reply.len()).unwrap();
        }
    })
}

/// Answers the first line, which both versions share, and then runs `server`.
fn serve_pmi(job: Job, server: fn(&UnixStream, Store)) -> Requests {
    let (ours, theirs) = UnixStream::pair().unwrap();
    set_variable("PMI_FD", theirs.into_raw_fd().to_string());
    set_variable("PMI_RANK", job.rank.to_string());
    set_variable("PMI_SIZE", job.size.to_string());
    serve(move || {
        BufReader::new(&ours).read_line(&mut String::new()).unwrap();
        REQUESTS.fetch_add(1, SeqCst);
        writeln!(&ours, "cmd=response_to_init rc=0").unwrap();
        server(&ours, Store { job, pieces: HashMap::new() })
    })
}

fn fields(text: &str, separator: char) -> HashMap<&str, &str> {
    text.split(separator).filter_map(|field| field.split_once('=')).collect()
}

struct Store {
    job: Job,
    /// The pieces of the real rank's value, by the number that ends their keys.
    pieces: HashMap<String, String>,
}

impl Store {
    fn put(&mut self, key: &str, value: &str) {
        // These are the keys `sm` and `xx` with their length, in hexadecimal.
        let value = value.replace("0200736d", "02007878");
        self.pieces.insert(key.rsplit('-').next().unwrap().into(), value);
    }

    fn get(&self, key: &str) -> String {
        match key {
            "PMI_process_mapping" => self.job.mapping(),
            _ => self.pieces[key.rsplit('-').next().unwrap()].clone(),
        }
    }
}

pub fn pmix(job: Job, options: &[&str]) -> Requests {
    let library = format!("{}/libpmix-{}.so", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let built = Command::new("cc")
        .args(["-shared", "-fPIC", "-o", &library])
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/large_job/pmix.c"))
        .args([format!("-DRANK={}", job.rank), format!("-DSIZE={}", job.size)])
        .args([format!("-DPER_HOST={RANKS_PER_HOST}"), format!("-DMAPPING={:?}", job.mapping())])
        .args(options)
        .status();
    assert!(built.unwrap().success());
    set_variable("PMIX_NAMESPACE", "job");
    set_variable("CONVOY_PMIX_LIBRARY", library);
    || {
        std::fs::remove_file(std::env::var_os("CONVOY_PMIX_LIBRARY").unwrap()).unwrap();
        // SAFETY: the rank has loaded the library into the global scope, and the symbol is an
        // `int`.
        unsafe { *libc::dlsym(libc::RTLD_DEFAULT, c"requests".as_ptr()).cast::<i32>() as usize }
    }
}
