//! The examining ranks, one on each host. Rank 0 prints everyone's [`HostFacts`].
//!
//! They exchange data only through the modex, so they work even where the hosts cannot connect to
//! each other.

use std::fs::{read_dir, read_to_string};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use convoy_bootstrap::CheckpointSettings;
use convoy_core::bootstrap::Bootstrap;
use convoy_core::{Result, encryption, error};
use convoy_launcher::checkpoint;
use convoy_launcher::gpus::Inventory;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

/// How long a connection may take, which is long enough for a lost SYN to be sent again.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECTS_AT_ONCE: usize = 128;
/// The most failures that a host reports, so that its facts fit in a modex entry even if it reaches
/// no host.
const MAX_FAILURES: usize = 256;

/// What one rank has found out about its host.
#[derive(Serialize, Deserialize)]
pub struct HostFacts {
    pub rank: usize,
    pub host: String,
    pub kernel: String,
    pub cpus: usize,
    pub open_files: Option<u64>,
    pub locked_bytes: Option<u64>,
    /// The interfaces that a rank listens on, or why it cannot listen.
    pub interfaces: Result<Vec<Interface>, String>,
    pub ports: Vec<RdmaPort>,
    /// What the verbs plugin warns of, or why it cannot be used.
    pub verbs: Result<Vec<String>, String>,
    /// Whether libfabric serves the host's fast network, or why not.
    pub ofi: Result<(), String>,
    /// Whether a parameter names a provider of libfabric.
    pub wants_ofi: bool,
    /// Whether `mpi_encrypt` is on, which leaves a job only TCP.
    pub encrypts: bool,
    /// Whether jobs can be saved and resumed here, or why not.
    pub checkpoints: Result<(), String>,
    pub gpus: Inventory,
    pub failures: Vec<ConnectFailure>,
}

#[derive(Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub address: IpAddr,
    pub mtu: Option<u32>,
    /// The link's speed in Mbit/s, if its driver knows it.
    pub speed: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct RdmaPort {
    pub name: String,
    pub state: String,
    pub link_layer: String,
    pub rate: String,
}

/// Another host that failed to answer at one or more of its addresses, or that has none.
#[derive(Serialize, Deserialize)]
pub struct ConnectFailure {
    pub rank: usize,
    /// The host answered at some other address.
    pub reached: bool,
    /// Each address, with its error.
    pub errors: Vec<(IpAddr, String)>,
}

impl RdmaPort {
    pub fn is_active(&self) -> bool {
        self.state == "ACTIVE"
    }

    /// Returns the speed in Mbit/s. The rate reads like `100 Gb/sec (4X EDR)`.
    pub fn speed(&self) -> Option<u32> {
        Some((self.rate.split(' ').next()?.parse::<f64>().ok()? * 1000.0) as u32)
    }
}

impl HostFacts {
    /// Whether each of the two hosts can connect to the other.
    pub fn is_connected_to(&self, other: &Self) -> bool {
        let reaches = |from: &Self, to: &Self| {
            from.interfaces.is_ok()
                && from.failures.iter().all(|it| it.rank != to.rank || it.reached)
        };
        self.rank == other.rank || reaches(self, other) && reaches(other, self)
    }
}

pub fn run() -> Result<()> {
    let bootstrap = convoy_bootstrap::join()?;
    examine(&*bootstrap).unwrap_or_else(|error| bootstrap.abort(1, &error.to_string()));
    bootstrap.finalize();
    Ok(())
}

fn examine(bootstrap: &dyn Bootstrap) -> Result<()> {
    let (rank_info, registry) = (bootstrap.rank_info(), convoy_runtime::registry()?);
    let (job, rank) = (&rank_info.job, rank_info.rank as usize);
    // The real BTL is opened, so that the addresses and ports are those that a job gets. The kernel
    // accepts connections to it even though nothing polls it.
    let tcp = convoy_btl_tcp::open(registry, rank_info);
    let address = tcp.as_ref().map(|tcp| tcp.address()).unwrap_or_default();
    let endpoints = |address: &Vec<u8>| {
        let all = convoy_btl_tcp::decode_addresses(address).into_iter().flatten();
        all.filter(|endpoint| !endpoint.ip().is_loopback()).collect::<Vec<_>>()
    };
    bootstrap.put(&address)?;
    bootstrap.fence()?;
    let endpoints_by_rank: Vec<_> =
        get_all_modex_entries(bootstrap)?.iter().map(endpoints).collect();
    let facts = HostFacts {
        rank,
        host: job.local_host_name.clone(),
        kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
        cpus: std::thread::available_parallelism().map_or(1, usize::from),
        open_files: getrlimit(Resource::Nofile).maximum,
        locked_bytes: getrlimit(Resource::Memlock).maximum,
        interfaces: tcp
            .as_ref()
            .map(|_| interfaces(&endpoints_by_rank[rank]))
            .map_err(|e| e.to_string()),
        ports: rdma_ports(),
        verbs: convoy_runtime::try_plugin(registry, rank_info, "verbs")?,
        ofi: convoy_runtime::try_plugin(registry, rank_info, "ofi")?.map(drop),
        wants_ofi: registry
            .get("btl_ofi_provider_include")
            .is_some_and(|it: String| !it.is_empty()),
        encrypts: encryption::Settings::read(registry).encrypt,
        checkpoints: checkpoint::check_host(&CheckpointSettings::read(registry).criu),
        gpus: crate::gpus::inventory(registry),
        failures: connect_to_others(&endpoints_by_rank, rank),
    };
    bootstrap.put(serde_json::json!(facts).to_string().as_bytes())?;
    // No rank stops listening before all have tried to connect.
    bootstrap.fence()?;
    if rank == 0 {
        let all: Result<Vec<HostFacts>, _> =
            get_all_modex_entries(bootstrap)?.iter().map(|it| serde_json::from_slice(it)).collect();
        let all = all.map_err(|cause| error!(Intern, "a host's findings are garbled: {cause}"))?;
        println!("{}", serde_json::json!(all));
    }
    Ok(())
}

fn get_all_modex_entries(bootstrap: &dyn Bootstrap) -> Result<Vec<Vec<u8>>> {
    (0..bootstrap.rank_info().job.size()).map(|rank| bootstrap.get(rank)).collect()
}

fn interfaces(endpoints: &[SocketAddr]) -> Vec<Interface> {
    let all = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let number = |name: &str, attribute| {
        read_sysfs_attribute(&Path::new("/sys/class/net").join(name), attribute).parse().ok()
    };
    let describe = |it: if_addrs::Interface| Interface {
        address: it.ip(),
        mtu: number(&it.name, "mtu"),
        speed: number(&it.name, "speed"),
        name: it.name,
    };
    all.filter(|it| endpoints.iter().any(|at| at.ip() == it.ip())).map(describe).collect()
}

fn connect_to_others(endpoints_by_rank: &[Vec<SocketAddr>], me: usize) -> Vec<ConnectFailure> {
    let own = if_addrs::get_if_addrs().unwrap_or_default();
    let call = |to: &SocketAddr| match own.iter().find(|it| it.ip() == to.ip()) {
        Some(own_interface) => {
            Some(format!("the caller's own {} has this address too", own_interface.name))
        }
        None => {
            TcpStream::connect_timeout(to, CONNECT_TIMEOUT).err().map(|cause| cause.to_string())
        }
    };
    let others = endpoints_by_rank.iter().enumerate().filter(|&(rank, _)| rank != me);
    let calls: Vec<_> = others.clone().flat_map(|(_, endpoints)| endpoints).collect();
    let mut errors = calls.chunks(CONNECTS_AT_ONCE).flat_map(|batch| {
        std::thread::scope(|scope| {
            let calls: Vec<_> = batch.iter().map(|to| scope.spawn(|| call(to))).collect();
            calls
                .into_iter()
                .map(|it| it.join().expect("a call does not panic"))
                .collect::<Vec<_>>()
        })
    });
    let judge = |(rank, endpoints): (usize, &Vec<SocketAddr>)| {
        let tried = endpoints.iter().zip(errors.by_ref());
        let errors: Vec<_> = tried.filter_map(|(to, error)| Some((to.ip(), error?))).collect();
        let reached = errors.len() < endpoints.len();
        (!reached || !errors.is_empty()).then_some(ConnectFailure { rank, reached, errors })
    };
    let mut failures: Vec<_> = others.filter_map(judge).collect();
    failures.sort_by_key(|failure| failure.reached);
    failures.truncate(MAX_FAILURES);
    failures
}

fn rdma_ports() -> Vec<RdmaPort> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut ports = Vec::new();
    for device in sorted_directory_entries(Path::new("/sys/class/infiniband")) {
        ports.extend(sorted_directory_entries(&device.join("ports")).iter().map(|port| {
            RdmaPort {
                name: format!("{}:{}", name(&device), name(port)),
                // The file reads like `4: ACTIVE`.
                state: read_sysfs_attribute(port, "state")
                    .rsplit(' ')
                    .next()
                    .unwrap_or_default()
                    .to_owned(),
                link_layer: read_sysfs_attribute(port, "link_layer"),
                rate: read_sysfs_attribute(port, "rate"),
            }
        }));
    }
    ports
}

fn sorted_directory_entries(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        read_dir(directory).into_iter().flatten().flatten().map(|it| it.path()).collect();
    paths.sort();
    paths
}

/// Reads a file of sysfs. A missing file reads as empty.
fn read_sysfs_attribute(directory: &Path, name: &str) -> String {
    read_to_string(directory.join(name)).unwrap_or_default().trim().to_owned()
}
