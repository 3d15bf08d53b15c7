//! One host's server of PMI-1 and PMI-2, with its copy of the job's key-value store. It does no I/O.

use std::collections::HashMap;

use bytes::Bytes;
use convoy_bootstrap::wire::MAX_REQUEST;
use convoy_core::bootstrap::{Block, HostMap};
use serde::{Deserialize, Serialize};

use super::Event;
use super::command::{Command, Version};
use crate::Result;

const MAPPING_KEY: &str = "PMI_process_mapping";
/// The limits that Hydra announces. Clients size their buffers by them.
const LIMITS: [(&str, &str); 3] =
    [("kvsname_max", "256"), ("keylen_max", "64"), ("vallen_max", "1024")];
const MAX_VALUE: usize = 1000;

/// What the servers tell a program about its job.
#[derive(Clone, Serialize, Deserialize)]
pub struct PmiJob {
    pub name: String,
    pub universe_size: u32,
    pub hosts: HostMap,
    /// The name of each host in `hosts`.
    pub host_names: Vec<String>,
    /// This host's ranks in order, each with its `MPI_APPNUM`.
    pub local_ranks: Vec<(u32, u32)>,
}

/// What follows from a command. A rank is identified by its index among those of this host.
#[derive(Default)]
pub struct Outcome {
    pub replies: Vec<(usize, String)>,
    pub event: Option<Event>,
}

#[derive(Default)]
struct Client {
    /// What the rank has put since its last fence.
    unpublished: Vec<(String, String)>,
    unpublished_bytes: usize,
    /// The fence, or the request for an attribute, that has yet to be answered.
    waiting: Option<Command>,
}

pub struct Server {
    job: PmiJob,
    store: HashMap<String, String>,
    /// PMI-2's attributes of this host.
    attributes: HashMap<String, String>,
    clients: Vec<Client>,
}

impl Server {
    pub fn new(job: PmiJob) -> Self {
        let block = |it: Block| format!(",({},{},{})", it.first_host, it.hosts, it.ranks_per_host);
        let mapping = format!("(vector{})", String::from_iter(job.hosts.blocks().map(block)));
        // Without a mapping, the ranks compare their hosts' names.
        let mapping = (mapping.len() <= MAX_VALUE).then(|| (MAPPING_KEY.into(), mapping));
        let clients = job.local_ranks.iter().map(|_| Client::default()).collect();
        Self { job, store: mapping.into_iter().collect(), attributes: HashMap::new(), clients }
    }

    /// Serves a command. An error says what the rank has done wrong.
    pub fn serve(&mut self, index: usize, command: Command) -> Result<Outcome> {
        let (rank, app_number) = self.job.local_ranks[index];
        let [rank, app_number, size, universe_size] =
            [rank, app_number, self.job.hosts.size(), self.job.universe_size]
                .map(|it| it.to_string());
        let mut outcome = Outcome::default();
        let succeed = |name, fields: &[(&str, &str)]| command.reply(name, 0, fields);
        let reply = match command.name() {
            "init" => {
                let (version, minor) =
                    if command.get("pmi_version")? == "2" { ("2", "0") } else { ("1", "1") };
                outcome.event = Some(Event::Joined(format!("PMI-{version}")));
                succeed("response_to_init", &[("pmi_version", version), ("pmi_subversion", minor)])
            }
            "fullinit" => succeed(
                "",
                &[
                    ("pmi-version", "2"),
                    ("pmi-subversion", "0"),
                    ("rank", &rank),
                    ("size", &size),
                    ("appnum", &app_number),
                    ("debugged", "FALSE"),
                    ("pmiverbose", "FALSE"),
                ],
            ),
            "get_maxes" => succeed("maxes", &LIMITS),
            "get_appnum" => succeed("appnum", &[("appnum", &app_number)]),
            "get_universe_size" => succeed("universe_size", &[("size", &universe_size)]),
            "get_my_kvsname" => succeed("my_kvsname", &[("kvsname", &self.job.name)]),
            "job-getid" => succeed("", &[("jobid", &self.job.name)]),
            "put" | "kvs-put" => {
                self.put(index, command.get("key")?, command.get("value")?)?;
                succeed("put_result", &[("msg", "success")])
            }
            "info-getjobattr" if command.get("key")? == "universeSize" => {
                lookup_reply(&command, Some(&universe_size))
            }
            "get" | "kvs-get" | "info-getjobattr" => {
                lookup_reply(&command, self.store.get(command.get("key")?))
            }
            "info-putnodeattr" => {
                outcome.replies = self.put_attribute(command.get("key")?, command.get("value")?);
                succeed("", &[])
            }
            "info-getnodeattr" => match self.attributes.get(command.get("key")?) {
                None if command.find("wait") == Some("TRUE") => {
                    self.clients[index].waiting = Some(command);
                    return Ok(outcome);
                }
                value => lookup_reply(&command, value),
            },
            "barrier_in" | "kvs-fence" => {
                let Client { unpublished, .. } = std::mem::take(&mut self.clients[index]);
                self.clients[index].waiting = Some(command);
                let entry = postcard::to_stdvec(&unpublished).expect("it is plain data");
                return Ok(Outcome { event: Some(Event::Fence(entry.into())), ..outcome });
            }
            "finalize" => {
                outcome.event = Some(Event::Finalized);
                succeed("finalize_ack", &[])
            }
            "abort" => {
                let status = command.find("exitcode").and_then(|it| it.parse().ok()).unwrap_or(1);
                return Ok(Outcome { event: Some(Event::abort_with(status)), ..outcome });
            }
            other => return Err(unserved(&format!("{other:.40?}"))),
        };
        outcome.replies.push((index, reply));
        Ok(outcome)
    }

    fn put(&mut self, index: usize, key: &str, value: &str) -> Result<()> {
        let client = &mut self.clients[index];
        client.unpublished_bytes += key.len() + value.len();
        if client.unpublished_bytes > MAX_REQUEST {
            return Err(format!("put over {} MiB between two PMI barriers", MAX_REQUEST >> 20));
        }
        client.unpublished.push((key.into(), value.into()));
        self.store.insert(key.into(), value.into());
        Ok(())
    }

    /// Returns the replies to the ranks that waited for the attribute.
    fn put_attribute(&mut self, key: &str, value: &str) -> Vec<(usize, String)> {
        self.attributes.insert(key.into(), value.into());
        let waiting = self.take_waiting(|command| command.find("key") == Some(key));
        waiting.map(|(index, command)| (index, lookup_reply(&command, Some(value)))).collect()
    }

    /// Stores what all ranks have published, and returns the replies that end the fence.
    pub fn end_fence(&mut self, entries: &[Bytes]) -> Vec<(usize, String)> {
        for entry in entries {
            self.store
                .extend(postcard::from_bytes::<Vec<(String, String)>>(entry).unwrap_or_default());
        }
        let waiting = self.take_waiting(|command| command.find("key").is_none());
        waiting.map(|(index, command)| (index, command.reply("barrier_out", 0, &[]))).collect()
    }

    fn take_waiting(
        &mut self,
        is_over: impl Fn(&Command) -> bool,
    ) -> impl Iterator<Item = (usize, Command)> {
        let clients = self.clients.iter_mut().enumerate();
        clients.filter_map(move |(index, it)| Some((index, it.waiting.take_if(|it| is_over(it))?)))
    }
}

fn lookup_reply(command: &Command, value: Option<impl AsRef<str>>) -> String {
    match (command.version, value.as_ref().map(AsRef::as_ref)) {
        (Version::One, Some(value)) => {
            command.reply("get_result", 0, &[("msg", "success"), ("value", value)])
        }
        (Version::One, None) => {
            command.reply("get_result", -1, &[("msg", "key_not_found"), ("value", "unknown")])
        }
        (Version::Two, Some(value)) => command.reply("", 0, &[("found", "TRUE"), ("value", value)]),
        (Version::Two, None) => command.reply("", 0, &[("found", "FALSE")]),
    }
}

/// Explains a request that no server here has, such as a spawn or a name's publication.
fn unserved(request: &str) -> String {
    format!(
        "made the request {request}, which mpiexec serves only for programs that run on Convoy; give \
         --abi, or use that library's own launcher"
    )
}
