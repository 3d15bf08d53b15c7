//! The measuring ranks. Rank 0 runs a ping-pong with each of the others in turn, and prints the
//! speeds.

use std::time::{Duration, Instant};

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Form, Team};
use convoy_runtime::{OnFailure, Process, lock};
use serde::{Deserialize, Serialize};

const SHORT_MESSAGE_BYTES: usize = 8;
/// The short messages in one burst.
const BURST: usize = 64;
const LONG_MESSAGE_BYTES: usize = 4 << 20;
/// How long each size is timed for each host. There are at least two round trips, since the first
/// makes the connection.
const TIME_PER_SIZE: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub struct Speed {
    pub from: String,
    pub to: String,
    pub transport: String,
    /// The time of a short message in seconds, one way.
    pub latency: f64,
    pub bytes_a_second: f64,
    pub messages_a_second: f64,
}

pub fn run() -> Result<()> {
    let process = Process::start(lock::enter().leak(), OnFailure::EndJob)?;
    measure(&process).unwrap_or_else(|error| process.abort(1, error));
    process.finalize()
}

fn measure(process: &Process) -> Result<()> {
    let whole = Buffer::copy_of(&vec![0; LONG_MESSAGE_BYTES])?;
    let (team, short) =
        (process.world().next_team(Form::Blocking), whole.slice(0..SHORT_MESSAGE_BYTES));
    let trials = [(short.clone(), 1), (whole, 1), (short, BURST)];
    if team.rank() > 0 {
        return trials
            .iter()
            .try_for_each(|(message, count)| process.block_on(echo(&team, message, *count)));
    }
    let host = |rank| process.engine().proc_table().host_name(process.world().group().peer(rank));
    let speed = |rank| {
        let time = |(message, count): &(_, _)| {
            process.block_on(round_trip_time(&team, message, *count, rank))
        };
        let [short, long, burst] = trials.each_ref().map(time);
        let peer = process.world().group().peer(rank);
        let route = process.engine().pml().routes().into_iter().find(|route| route.0 == peer);
        Ok(Speed {
            from: host(0),
            to: host(rank),
            transport: route.map(|route| route.1).unwrap_or_default(),
            latency: short? / 2.0,
            bytes_a_second: 2.0 * LONG_MESSAGE_BYTES as f64 / long?,
            messages_a_second: BURST as f64 / burst?,
        })
    };
    let speeds: Vec<_> = (1..team.size()).map(speed).collect::<Result<_>>()?;
    println!("{}", serde_json::json!(speeds));
    Ok(())
}

/// Returns the least time in seconds for `count` messages and one reply. A first byte of 1 tells the
/// peer that a round is the last.
async fn round_trip_time(team: &Team, message: &Buffer, count: usize, rank: usize) -> Result<f64> {
    let (begun, mut quickest) = (Instant::now(), Duration::MAX);
    loop {
        let is_last = quickest < Duration::MAX && begun.elapsed() > TIME_PER_SIZE;
        message.write(0, &[is_last.into()]);
        let sent = Instant::now();
        for sent in Vec::from_iter((0..count).map(|_| team.send(message, rank))) {
            sent.await?;
        }
        team.receive(message, rank).await?;
        quickest = quickest.min(sent.elapsed());
        if is_last {
            return Ok(quickest.as_secs_f64());
        }
    }
}

async fn echo(team: &Team, message: &Buffer, count: usize) -> Result<()> {
    let mut is_last = [0];
    while is_last == [0] {
        for _ in 0..count {
            team.receive(message, 0).await?;
        }
        message.read(0, &mut is_last);
        team.send(message, 0).await?;
    }
    Ok(())
}
