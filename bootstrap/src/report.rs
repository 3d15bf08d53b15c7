//! Formats the report of what each rank of a job is doing, as shown for a deadlock. Ranks that are
//! in the same state share a paragraph.
//!
//! A stall is a blocked rank's report of what it waits for.

use std::collections::BTreeMap;

use convoy_core::stall::{Action, Stall, Wait};

/// The exit status of a deadlocked job is `EDEADLK`, as that of a job that runs out of time is
/// `ETIMEDOUT`.
pub const DEADLOCK_STATUS: u8 = 35;
pub const DEADLOCK: &str =
    "deadlock: every rank is blocked in MPI, and no message is on its way to any of them";

const GROUPS_SHOWN: usize = 24;
const STACKS_SHOWN: usize = 32;
const HOSTS_SHOWN: usize = 4;
const RUNS_SHOWN: usize = 16;
/// The smallest group whose peers are shown as offsets, such as "its own rank + 1". Fewer ranks are
/// clearer when listed one by one.
const MIN_RELATIVE_GROUP: usize = 4;
const FINALIZE: &str = "MPI_Finalize";

/// One rank's entry in the report.
pub struct Rank<'a> {
    pub host: &'a str,
    pub pid: Option<u32>,
    pub state: State<'a>,
}

pub enum State<'a> {
    Stalled(&'a Stall),
    /// The rank needs the address of a rank that has not started MPI.
    AwaitsStartOf(u32),
    Exited,
    /// Words that follow the rank's name.
    Other(&'static str),
}

/// Returns a paragraph for each group of ranks. `ranks` is the whole job, in order.
pub fn render(ranks: &[Rank<'_>]) -> String {
    let group = |members: Vec<usize>, relative: bool| {
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        for rank in members {
            groups
                .entry(Describer { ranks, rank, relative }.describe_state())
                .or_default()
                .push(rank);
        }
        groups.into_iter().collect::<Vec<_>>()
    };
    let flatten =
        |groups: Vec<(String, Vec<usize>)>| groups.into_iter().flat_map(|(_, all)| all).collect();
    let (mut groups, singles): (Vec<_>, _) =
        group((0..ranks.len()).collect(), false).into_iter().partition(|(_, all)| all.len() > 1);
    let (relative_groups, rest): (Vec<_>, _) = group(flatten(singles), true)
        .into_iter()
        .partition(|(_, all)| all.len() >= MIN_RELATIVE_GROUP);
    groups.extend(relative_groups.into_iter().chain(group(flatten(rest), false)));
    for (_, members) in &mut groups {
        members.sort_unstable();
    }
    groups.sort_by_key(|(_, members)| members[0]);

    let mut text = String::new();
    for (state, members) in groups.iter().take(GROUPS_SHOWN) {
        let host = ranks[members[0]].host;
        let is_on_one_host = members.iter().all(|&rank| ranks[rank].host == host);
        let place = if is_on_one_host { format!(" on {host}") } else { String::new() };
        text += &format!(
            "  {}{place}: {state}\n{}",
            name_ranks(members),
            list_processes(ranks, members)
        );
    }
    let left_out: usize = groups.iter().skip(GROUPS_SHOWN).map(|(_, members)| members.len()).sum();
    if left_out > 0 {
        text += &format!("  and {left_out} more ranks\n");
    }
    text
}

/// Lists numbers in their order, as in `0-3,7`.
pub fn format_runs(numbers: &[usize]) -> String {
    let mut runs = numbers.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let mut list = runs.by_ref().take(RUNS_SHOWN).collect::<Vec<_>>().join(",");
    if runs.next().is_some() {
        list += &format!(",... ({} in all)", numbers.len());
    }
    list
}

/// Returns a paragraph for each stack. The rarest stacks are the last to be left out, since the
/// ranks that have them usually hold up the others.
pub fn render_stacks(ranks: &[Rank<'_>], ranks_by_stack: BTreeMap<String, Vec<usize>>) -> String {
    let mut groups = Vec::from_iter(ranks_by_stack);
    groups.iter_mut().for_each(|(_, members)| members.sort_unstable());
    groups.sort_by_key(|(_, members)| members.len());
    let left_out = groups.len().saturating_sub(STACKS_SHOWN);
    // The commonest few stay too.
    let kept = (STACKS_SHOWN - STACKS_SHOWN / 4).min(groups.len());
    groups.drain(kept..kept + left_out);
    groups.sort_by_key(|(_, members)| members[0]);

    let mut text = String::from(if groups.is_empty() { "" } else { "stacks:\n" });
    for (stack, members) in &groups {
        let mut places = list_processes(ranks, members);
        if places.is_empty() {
            places = list_hosts(ranks, members);
        }
        text += &format!("  {}: {stack}\n{places}", name_ranks(members));
    }
    if left_out > 0 {
        text += &format!("  and {left_out} more stacks\n");
    }
    text
}

fn name_ranks(members: &[usize]) -> String {
    format!("{} {}", if members.len() == 1 { "rank" } else { "ranks" }, format_runs(members))
}

/// Returns a line with the process ids of the members, in their order, if any are known.
fn list_processes(ranks: &[Rank<'_>], members: &[usize]) -> String {
    let known =
        members.iter().filter_map(|&rank| Some((ranks[rank].host, ranks[rank].pid? as usize)));
    let known = Vec::from_iter(known);
    let mut hosts = known.chunk_by(|one, next| one.0 == next.0).map(|run| {
        format!("{} on {}", format_runs(&Vec::from_iter(run.iter().map(|it| it.1))), run[0].0)
    });
    let mut shown = Vec::from_iter(hosts.by_ref().take(HOSTS_SHOWN));
    shown.extend(hosts.next().map(|_| "...".into()));
    match known.len() {
        0 => String::new(),
        1 => format!("      pid {}\n", shown[0]),
        _ => format!("      pids {}\n", shown.join("; ")),
    }
}

/// Returns a line with the members' hosts. It serves a resumed job, whose ranks have process ids
/// only in a namespace of their own.
fn list_hosts(ranks: &[Rank<'_>], members: &[usize]) -> String {
    let mut hosts = Vec::from_iter(members.iter().map(|&rank| ranks[rank].host));
    hosts.dedup();
    let more = if hosts.len() > HOSTS_SHOWN { ", ..." } else { "" };
    hosts.truncate(HOSTS_SHOWN);
    format!("      on {}{more}\n", hosts.join(", "))
}

/// Describes the calls that a rank's threads are in. `calls` is sorted, and has an entry for each
/// thread.
fn describe_calls(calls: &[String]) -> String {
    if let [only] = calls {
        return format!("in {only}");
    }
    let threads = calls.chunk_by(PartialEq::eq).map(|same| match same.len() {
        1 => format!("a thread in {}", same[0]),
        count => format!("{count} threads in {}", same[0]),
    });
    threads.collect::<Vec<_>>().join(", ")
}

/// Describes one rank, and names its peers by number or by their distance from it.
struct Describer<'a> {
    ranks: &'a [Rank<'a>],
    rank: usize,
    relative: bool,
}

impl Describer<'_> {
    fn describe_state(&self) -> String {
        let stall = match self.ranks[self.rank].state {
            State::Stalled(stall) => stall,
            State::AwaitsStartOf(peer) => {
                return format!("waiting for rank {peer} to call MPI_Init or MPI_Session_init");
            }
            State::Exited => return "exited".to_owned(),
            State::Other(words) => return words.to_owned(),
        };
        let mut lines = vec![describe_calls(&stall.calls)];
        let is_informative =
            |wait: &&Wait| wait.action != Action::Collective || !self.is_finalizing(self.rank);
        lines
            .extend(stall.waits.iter().filter(is_informative).map(|wait| self.describe_wait(wait)));
        lines.dedup();
        if stall.awaits_external_event {
            lines.push("waiting for a generalized request, or other work outside MPI".into());
        }
        if stall.more_waits > 0 {
            lines.push(format!("and {} more operations", stall.more_waits));
        }
        let near_miss = |message| {
            format!("nearly matched by a message from {}", self.describe_envelope(message))
        };
        lines.extend(stall.near_misses.iter().map(near_miss));
        lines.join("\n      ")
    }

    fn describe_wait(&self, wait: &Wait) -> String {
        let (object, envelope) = (wait.object.escape_debug(), self.describe_envelope(wait));
        let words = match wait.action {
            Action::Probe => format!("probing for a message from {envelope}"),
            Action::Receive => format!("receiving from {envelope}"),
            Action::Send => format!("sending to {envelope}"),
            Action::PartitionedReceive => format!("receiving partitions from {envelope}"),
            Action::PartitionedSend { unready: 0 } => format!("sending partitions to {envelope}"),
            Action::PartitionedSend { unready } => {
                format!("sending partitions to {envelope}, of which {unready} lack MPI_Pready")
            }
            Action::Access => format!("waiting for {} on {object}", self.describe_peer(wait.peer)),
            Action::Collective => format!("waiting in a collective on {object}"),
        };
        words + &self.remark_on_peer(wait).unwrap_or_default()
    }

    /// Returns a remark if the peer has exited or is finalizing, and so will never do its part.
    fn remark_on_peer(&self, wait: &Wait) -> Option<String> {
        let peer = wait.peer.map(|peer| peer as usize).filter(|&peer| peer != self.rank)?;
        match (&self.ranks.get(peer)?.state, wait.action) {
            (State::Exited, _) => Some(format!(", but rank {peer} has exited")),
            (_, Action::Collective) => None,
            _ => self.is_finalizing(peer).then(|| ", but that rank has called MPI_Finalize".into()),
        }
    }

    fn describe_envelope(&self, Wait { peer, tag, object, .. }: &Wait) -> String {
        let tag = tag.map_or("any tag".to_owned(), |tag| format!("tag {tag}"));
        format!("{} with {tag} on {}", self.describe_peer(*peer), object.escape_debug())
    }

    fn describe_peer(&self, peer: Option<u32>) -> String {
        let size = self.ranks.len();
        match peer.map(|peer| peer as usize) {
            None => "any rank".to_owned(),
            Some(peer) if peer >= size => "a process of another job".to_owned(),
            Some(peer) if self.relative => match (peer + size - self.rank) % size {
                0 => "itself".to_owned(),
                ahead if ahead <= size / 2 => format!("its own rank + {ahead}"),
                ahead => format!("its own rank - {}", size - ahead),
            },
            Some(peer) => format!("rank {peer}"),
        }
    }

    fn is_finalizing(&self, rank: usize) -> bool {
        let state = self.ranks.get(rank).map(|rank| &rank.state);
        matches!(state, Some(State::Stalled(stall)) if stall.calls == [FINALIZE])
    }
}
