//! What ranks and launchers say to each other.

use std::io::Write;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use convoy_bootstrap::wire::{Decoder, MAX_FRAME, Reply, Request, Welcome, encode};
use convoy_core::bootstrap::HostMap;
use convoy_launcher::protocol::{DownMessage, EntryKey, Exit, RankEvent, UpMessage};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{MEBIBYTE, Parser};

/// The first byte says who is speaking to whom.
pub const FRAMES: Parser = Parser {
    read: |input| {
        let readers =
            [frames::<Request>, frames::<Reply>, frames::<UpMessage>, frames::<DownMessage>];
        input.split_first().is_some_and(|(&who, rest)| readers[usize::from(who % 4)](rest))
    },
    most_bytes: MEBIBYTE,
    samples: || {
        let warning = Request::Warn { topic: "é".into(), message: "two\nlines".into() };
        let (key, entry) = (EntryKey { round: 1, rank: 9 }, || vec![7; 200]);
        let welcome = Welcome {
            is_fault_tolerant: false,
            is_savable: false,
            id: 1,
            secret: [2; 32],
            hosts: HostMap::from_hosts([0, 0, 1, 0, 2]),
            host_name: "a".into(),
            app_number: 0,
            universe_size: 5,
            oversubscribed: false,
            parent_port: None,
        };
        let put = RankEvent::Put { round: 1, entry: entry().into() };
        let exited = RankEvent::Exited { exit: Exit::Signal(9), was_told_to_end: false };
        let streams = [
            [encode(&Request::Join { version: 1, rank: 70_000 }), encode(&warning)],
            [encode(&Reply::Welcome(welcome)), encode(&Reply::Entry { rank: 3, entry: entry() })],
            [encode(&UpMessage::Rank(5, exited)), encode(&UpMessage::Rank(0, put))],
            [
                encode(&DownMessage::Entry { host: 2, key, entry: entry().into() }),
                encode(&DownMessage::Signal(15)),
            ],
        ];
        (0..).zip(streams).map(|(who, frames)| [vec![who], frames.concat()].concat()).collect()
    },
};

/// The first byte chooses the version, and the rest is all that the launcher says.
pub const PMI: Parser = Parser {
    read: |input| input.split_first().is_some_and(|(first, rest)| join(first % 2 == 0, rest)),
    most_bytes: MEBIBYTE,
    samples: || {
        // A modex entry of 32 bytes, and no warnings.
        let entry = hex::encode([&[32][..], &[7; 32], &[0]].concat());
        let first = format!(
            "1cmd=response_to_init rc=0\ncmd=appnum appnum=0\ncmd=universe_size size=-1\n\
             cmd=my_kvsname kvsname=store\ncmd=get_result value=(vector,(0,1,1))\n\
             cmd=put_result rc=0\ncmd=barrier_out\n\
             cmd=get_result rc=0 value=m{}\ncmd=get_result value=l{}\n",
            &entry[..8],
            &entry[8..]
        );
        let replies = [
            "cmd=fullinit-response;rank=0;size=1;appnum=0;".into(),
            "cmd=info-getjobattr-response;value=4;".into(),
            "cmd=info-getjobattr-response;value=(vector,(0,2,4),(1,1,1));".into(),
            "cmd=kvs-put-response;rc=0;".into(),
            "cmd=kvs-fence-response;".into(),
            format!("cmd=kvs-get-response;value=l{entry};"),
        ];
        let second = replies.map(|reply| format!("{:<6}{reply}", reply.len())).concat();
        vec![first.into(), format!("2cmd=response_to_init\n{second}").into()]
    },
};

/// Returns a socket on which `said` has arrived and no more will, and its other end.
fn socket_holding(said: &[u8]) -> (UnixStream, UnixStream) {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.write_all(said).and_then(|()| theirs.shutdown(Shutdown::Write)).unwrap();
    (ours, theirs)
}

/// Decodes a stream, and checks that each message encodes to a frame no longer than the one it came
/// in.
fn frames<T: Serialize + DeserializeOwned>(stream: &[u8]) -> bool {
    let ((socket, _other_end), mut decoder) = (socket_holding(stream), Decoder::new(MAX_FRAME));
    while decoder.fill(&socket).unwrap() > 0 {}
    loop {
        let unread = decoder.unread().len();
        match decoder.pop::<T>() {
            Ok(Some(message)) => assert!(encode(&message).len() <= unread - decoder.unread().len()),
            Ok(None) => return unread == 0,
            Err(_) => return false,
        }
    }
}

/// Joins a job, and checks that it has a place for this rank and a host for every rank.
fn join(second_version: bool, said: &[u8]) -> bool {
    let (socket, _launcher) = socket_holding(said);
    // SAFETY: Rust's own readers of the environment take a lock, and no parser calls one of C's.
    unsafe {
        std::env::set_var("PMI_FD", socket.as_raw_fd().to_string());
        std::env::set_var("PMI_RANK", "0");
        std::env::set_var("PMI_SIZE", "1");
        if second_version {
            std::env::set_var("PMI_JOBID", "1");
        } else {
            std::env::remove_var("PMI_JOBID");
        }
    }
    let Ok(bootstrap) = convoy_bootstrap::join() else { return false };
    let (job, rank) = (&bootstrap.rank_info().job, bootstrap.rank_info().rank);
    let has_host = |rank| job.hosts.host_of(rank) < job.hosts.host_count();
    assert!(rank < job.size() && (0..job.size()).all(has_host));
    bootstrap.put(&[]).and_then(|()| bootstrap.get(rank)).is_ok()
}
