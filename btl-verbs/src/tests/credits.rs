use std::collections::VecDeque;

use crate::credit::{Account, Bank, Signal};

const BUFFERS: usize = 16;

impl AsMut<Account> for Account {
    fn as_mut(&mut self) -> &mut Account {
        self
    }
}

/// A process, with what each peer has sent it. Signals and frames may overtake each other.
struct Process {
    bank: Bank,
    accounts: Vec<Account>,
    frames: Vec<VecDeque<u32>>,
    signals: Vec<VecDeque<u32>>,
}

#[test]
fn no_buffer_is_promised_twice_and_no_sender_starves() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let size = rng.usize(2..24);
        let process = |_| Process {
            bank: Bank::new(BUFFERS as u32, 8),
            accounts: (0..size).map(|_| Account::default()).collect(),
            frames: vec![VecDeque::new(); size],
            signals: vec![VecDeque::new(); size],
        };
        let mut all: Vec<_> = (0..size).map(process).collect();
        // Everybody talks with process 0, in both directions.
        let mut unsent = vec![[60, 60]; size];
        for step in 0.. {
            if unsent[1..].iter().all(|left| *left == [0, 0]) {
                break;
            }
            assert!(step < 2_000_000, "seed {seed}: stuck with {unsent:?}");
            let (other, side) = (rng.usize(1..size), rng.usize(..2));
            let (me, peer) = [(0, other), (other, 0)][side];
            let Process { bank, accounts, frames, signals } = &mut all[me];
            let (account, mut sent) = (&mut accounts[peer], None);
            match rng.u8(..3) {
                0 if unsent[other][side] > 0 && account.may_send() => sent = Some(account.spend()),
                1 => frames[peer]
                    .pop_front()
                    .into_iter()
                    .for_each(|it| bank.frame_arrived(account, it)),
                _ => {
                    if let Some(signal) = signals[peer].pop_front().and_then(Signal::decode) {
                        bank.signal_arrived(peer, account, signal);
                    }
                }
            }
            bank.serve(accounts, |_| {});
            unsent[other][side] -= sent.iter().count();
            all[peer].frames[me].extend(sent);
            for to in 0..size {
                let outbox = std::mem::take(&mut all[me].accounts[to].outbox);
                all[to].signals[me].extend(outbox.into_iter().map(Signal::encode));
                assert!(all[to].signals[me].len() <= 8, "seed {seed}: too many signals");
            }
            let filled: usize = all[peer].frames.iter().map(VecDeque::len).sum();
            assert!(filled <= BUFFERS, "seed {seed}: {filled} frames");
        }
    }
}
