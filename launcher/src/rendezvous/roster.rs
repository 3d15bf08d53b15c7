//! Which hosts have come to the rendezvous, whether another may join, and their order. It does no
//! I/O.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::net::IpAddr;

use convoy_bootstrap::report::format_runs;

use super::messages::{Hello, NodeRank};
use crate::Result;

const NAMES_SHOWN: usize = 16;

/// A host's place in the job: its node rank, or its name if the hosts have no node ranks.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Seat {
    Numbered(u32),
    /// The leader comes first, and the others in the natural order of their names.
    Leader,
    Named(Vec<(String, u128)>, String),
}

struct Member {
    host: String,
    /// The key of its connection. The leader has none, and neither has a host that has left.
    connection: Option<usize>,
}

pub struct Roster {
    leader: Hello,
    host_count: u32,
    members: BTreeMap<Seat, Member>,
    /// The seat of each follower by the name that the job knows it by, once the job has begun.
    seats_by_name: Option<HashMap<String, Seat>>,
}

impl Roster {
    pub fn new(leader: Hello, host_count: u32) -> Self {
        let mut this = Self { leader, host_count, members: BTreeMap::new(), seats_by_name: None };
        let member = Member { host: this.leader.host.clone(), connection: None };
        this.members.insert(this.seat_of(&this.leader), member);
        this
    }

    fn seat_of(&self, hello: &Hello) -> Seat {
        match &hello.node_rank {
            Some(node_rank) => Seat::Numbered(node_rank.number),
            None if hello.host == self.leader.host => Seat::Leader,
            None => Seat::Named(natural_order(&hello.host), hello.host.clone()),
        }
    }

    /// Gives a host its seat, or else returns the reason to refuse it.
    pub fn admit(&mut self, hello: Hello, connection: usize) -> Result<Seat> {
        self.check_agreement(&hello)?;
        let (seat, host) = (self.seat_of(&hello), hello.host);
        let is_taken = |it: &&Member| it.connection.is_some() || seat == self.seat_of(&self.leader);
        match (self.members.get(&seat).filter(is_taken), hello.node_rank) {
            (Some(holder), Some(NodeRank { number, source })) => {
                return Err(format!(
                    "{source} gives {host} the node rank {number}, which {} has",
                    holder.host
                ));
            }
            (Some(_), None) => {
                return Err(format!(
                    "a host called {host} has joined already; if this is another, give each host its --node-rank"
                ));
            }
            (None, _) if self.is_full() && !self.members.contains_key(&seat) => {
                return Err(format!(
                    "the job has its {} hosts (--nodes), and {host} is not one",
                    self.host_count
                ));
            }
            (None, _) => {}
        }
        self.members.insert(seat.clone(), Member { host, connection: Some(connection) });
        Ok(seat)
    }

    fn check_agreement(&self, hello: &Hello) -> Result<()> {
        let (ours, theirs) = (&self.leader, hello);
        if ours.command != theirs.command {
            let same = ours.command.iter().zip(&theirs.command).take_while(|(a, b)| a == b).count();
            return Err(format!(
                "the command on {} has {}, where that on {} has {}; run the same on every host",
                theirs.host,
                excerpt(&theirs.command, same),
                ours.host,
                excerpt(&ours.command, same),
            ));
        }
        match [ours, theirs].map(|it| (&it.host, &it.node_rank)) {
            [(with, Some(rank)), (without, None)] | [(without, None), (with, Some(rank))] => {
                Err(format!(
                    "{with} has a node rank, from {}, and {without} has none; give each host its --node-rank",
                    rank.source
                ))
            }
            _ => Ok(()),
        }
    }

    /// Notes that a follower has gone. Once the job has begun, its seat is kept for it.
    pub fn leave(&mut self, seat: &Seat) {
        match self.seats_by_name {
            None => drop(self.members.remove(seat)),
            Some(_) => self.members.get_mut(seat).into_iter().for_each(|it| it.connection = None),
        }
    }

    pub fn is_full(&self) -> bool {
        self.members.len() == self.host_count as usize
    }

    pub fn is_closed(&self) -> bool {
        self.seats_by_name.is_some()
    }

    /// Begins the job, and returns the hosts' names in order. A name that the job could take for
    /// that of another host gets the host's position as a suffix.
    pub fn close(&mut self) -> Vec<String> {
        let short = |name: &str| name.split('.').next().unwrap_or_default().to_ascii_lowercase();
        let mut counts = HashMap::<_, u32>::new();
        for member in self.members.values() {
            *counts.entry(member.host.to_ascii_lowercase()).or_default() += 1;
        }
        let is_ambiguous = |host: &str| {
            counts[&host.to_ascii_lowercase()] > 1
                || [short(&self.leader.host), "localhost".into()].contains(&short(host))
                || host.parse::<IpAddr>().is_ok()
        };
        let name = |(position, Member { host, connection }): (usize, &Member)| match connection {
            Some(_) if is_ambiguous(host) => format!("{host}#{position}"),
            _ => host.clone(),
        };
        let names = Vec::from_iter(self.members.values().enumerate().map(name));
        let keys = names.iter().map(|name| name.to_ascii_lowercase());
        self.seats_by_name = Some(keys.zip(self.members.keys().cloned()).collect());
        names
    }

    pub fn connection_to(&self, name: &str) -> Option<usize> {
        self.members[self.seats_by_name.as_ref()?.get(&name.to_ascii_lowercase())?].connection
    }

    /// Says who is missing, or who has come if the others cannot be known.
    pub fn describe_missing(&self) -> String {
        let missing = self.host_count as usize - self.members.len();
        let detail = if self.leader.node_rank.is_some() {
            let is_missing =
                |&number: &usize| !self.members.contains_key(&Seat::Numbered(number as u32));
            let numbers = Vec::from_iter((0..self.host_count as usize).filter(is_missing));
            format!("node rank{} {}", if missing == 1 { "" } else { "s" }, format_runs(&numbers))
        } else {
            let names = self.members.values().map(|member| &*member.host).take(NAMES_SHOWN);
            let more = if self.members.len() > NAMES_SHOWN { ", ..." } else { "" };
            format!("only {}{more} came", Vec::from_iter(names).join(", "))
        };
        format!("{missing} of {} hosts: {detail}", self.host_count)
    }
}

/// Returns a key by which `node9` sorts before `node10`.
fn natural_order(name: &str) -> Vec<(String, u128)> {
    let pieces =
        name.as_bytes().chunk_by(|one, next| !one.is_ascii_digit() || next.is_ascii_digit());
    let split = |piece| {
        let piece = String::from_utf8_lossy(piece);
        let text = piece.trim_end_matches(|letter: char| letter.is_ascii_digit());
        (text.to_owned(), piece[text.len()..].parse().unwrap_or(0))
    };
    pieces.map(split).collect()
}

/// Quotes the word of a command at `place`, after the word before it.
fn excerpt(command: &[OsString], place: usize) -> String {
    if place == command.len() {
        return "no more words".into();
    }
    format!("{:.80?}", command[place.saturating_sub(1)..=place].join(" ".as_ref()))
}
