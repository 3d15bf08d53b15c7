//! The routes that `--fabric` times one by one, and what their figures mean.

use super::diagnosis::{Finding, fine, note, problem};
use super::examine::HostFacts;
use super::measure::Speed;

/// The share of a link's speed below which something is wrong. A sound link gives over 0.8.
const LEAST_SHARE: f64 = 0.5;
/// One TCP connection seldom carries more Mbit/s than this, however fast its link.
const FASTEST_TCP_STREAM: u32 = 20_000;
/// RDMA that takes longer than this for a short message, in seconds, is not done by an adapter on
/// idle hosts. A sound fabric takes 1 to 3 µs.
const SLOWEST_RDMA_LATENCY: f64 = 10e-6;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transport {
    Tcp,
    Verbs,
    Ofi,
}

/// One interface or port of the first host, with those of the same name on other hosts.
pub struct Route {
    transport: Transport,
    name: String,
    /// The options of mpiexec that leave a job only this route.
    pub options: Vec<String>,
    /// The first host's end comes first.
    pub ends: Vec<End>,
}

pub struct End {
    /// An index in the list of hosts.
    pub host: usize,
    /// The link's speed in Mbit/s.
    speed: Option<u32>,
}

/// Lists a host's devices for one transport, each with its speed.
fn devices(facts: &HostFacts, transport: Transport) -> Vec<(&str, Option<u32>)> {
    match transport {
        Transport::Tcp => {
            facts.interfaces.iter().flatten().map(|it| (&*it.name, it.speed)).collect()
        }
        _ if facts.encrypts => Vec::new(),
        Transport::Verbs => {
            let ports = facts.ports.iter().filter(|port| port.is_active() && facts.verbs.is_ok());
            ports.map(|port| (&*port.name, port.speed())).collect()
        }
        Transport::Ofi => facts.ofi.iter().map(|()| ("libfabric", None)).collect(),
    }
}

pub fn shared_with_first(all: &[&HostFacts]) -> Vec<Route> {
    let mut routes: Vec<Route> = Vec::new();
    for (transport, btl) in
        [(Transport::Ofi, "ofi"), (Transport::Verbs, "verbs"), (Transport::Tcp, "tcp")]
    {
        for (device, _) in all.first().map(|first| devices(first, transport)).unwrap_or_default() {
            let end = |(host, facts): (usize, &&HostFacts)| {
                let (_, speed) =
                    devices(facts, transport).into_iter().find(|&(it, _)| it == device)?;
                Some(End { host, speed })
            };
            let (name, ends) = (
                format!("{btl} over {device}"),
                all.iter().enumerate().filter_map(end).collect::<Vec<_>>(),
            );
            let mut options = vec!["--mca".into(), "btl".into(), format!("self,{btl}")];
            if transport != Transport::Ofi {
                options.extend(["--mca".into(), format!("btl_{btl}_if_include"), device.into()]);
            }
            if ends.len() > 1 && routes.iter().all(|route| route.name != name) {
                routes.push(Route { transport, name, options, ends });
            }
        }
    }
    routes
}

pub fn none_found() -> Finding {
    note(
        "no two hosts have an interface or a port of the same name".into(),
        "name two hosts with --host",
    )
}

impl Route {
    /// `speeds` has an entry for each end but the first.
    pub fn judge(&self, speeds: &[Speed]) -> Vec<Finding> {
        let judge = |(speed, end): (&Speed, &End)| {
            self.judge_pair(speed, [self.ends[0].speed, end.speed].into_iter().flatten().min())
        };
        speeds.iter().zip(&self.ends[1..]).map(judge).collect()
    }

    fn judge_pair(&self, speed: &Speed, link_speed: Option<u32>) -> Finding {
        let Speed { from, to, latency, bytes_a_second, messages_a_second, .. } = speed;
        let what = format!(
            "{}, {from} to {to}: {:.2} µs, {:.1} MB/s, {:.1} thousand messages a second",
            self.name,
            latency * 1e6,
            bytes_a_second / 1e6,
            messages_a_second / 1e3
        );
        let (megabits, is_tcp) = (bytes_a_second * 8.0 / 1e6, self.transport == Transport::Tcp);
        let is_far_below = |&link: &u32| {
            megabits
                < LEAST_SHARE * f64::from(if is_tcp { link.min(FASTEST_TCP_STREAM) } else { link })
        };
        if let Some(link) = link_speed.filter(is_far_below).map(f64::from) {
            let percent = 100.0 * megabits / link;
            return problem(
                format!("{what}, which is {percent:.0}% of the link's {} Gbit/s", link / 1e3),
                "run this on idle hosts; then check the error counters of both ports and of the \
                 switch, the MTU, and the adapter's PCIe width (`lspci -vv`)",
            );
        }
        if self.transport == Transport::Verbs && *latency > SLOWEST_RDMA_LATENCY {
            return note(
                what,
                "that latency is high for RDMA: check the hosts' load and their power saving",
            );
        }
        fine(what)
    }

    pub fn failure(&self, message: &str) -> Finding {
        let Self { name, transport, .. } = self;
        let what = format!("{name} carries no job:\n{message}");
        match transport {
            Transport::Tcp => note(what, "if it is not meant to, name it in btl_tcp_if_exclude"),
            _ => problem(
                what,
                "check its cables and addresses, or leave it out by the BTL's parameters",
            ),
        }
    }
}
