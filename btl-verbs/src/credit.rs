//! Flow control for the shared receive queue. A credit is the right to fill one of its buffers.
//!
//! A peer with no credit asks. While buffers are plentiful it gets a *standing* window, whose
//! credits come back as its frames are consumed. Otherwise it gets a single credit, and the oldest
//! window is recalled. Signals need no buffer, so they need no credit.

use std::collections::VecDeque;

/// Flow control between two peers. It travels as immediate data, apart from the frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Ask,
    Grant(u16),
    Stand(u16),
    /// Ends a standing window, once this many credits in all (modulo 2¹⁶) have come with frames.
    Recall(u16),
    Return(u16),
    /// All of the sender's frames have arrived, and no more will follow.
    Farewell,
}

impl Signal {
    pub fn encode(self) -> u32 {
        let (kind, number) = match self {
            Self::Ask => (0, 0),
            Self::Grant(credits) => (1, credits),
            Self::Stand(credits) => (2, credits),
            Self::Recall(carried) => (3, carried),
            Self::Return(credits) => (4, credits),
            Self::Farewell => (5, 0),
        };
        kind << 16 | u32::from(number)
    }

    pub fn decode(word: u32) -> Option<Self> {
        let n = word as u16;
        let all = [
            Self::Ask,
            Self::Grant(n),
            Self::Stand(n),
            Self::Recall(n),
            Self::Return(n),
            Self::Farewell,
        ];
        all.get(word as usize >> 16).copied()
    }
}

/// In a frame's immediate data: its credit came from a standing window. The rest is credits.
const STANDING: u32 = 1 << 16;

/// Both directions of one peer's credits.
#[derive(Default)]
pub struct Account {
    /// Signals to send, in order.
    pub outbox: VecDeque<Signal>,
    // As a sender.
    held: u16,
    standing: bool,
    asked: bool,
    carried_in: u16,
    recall: Option<u16>,
    // As a receiver.
    window: u16,
    owed: u16,
    carried_out: u16,
}

impl Account {
    /// Says whether a frame may be sent, and asks for credit if none is on its way.
    #[inline]
    pub fn may_send(&mut self) -> bool {
        if self.held == 0 && !self.standing && !self.asked {
            self.asked = true;
            self.outbox.push_back(Signal::Ask);
        }
        self.held > 0
    }

    /// Spends a credit, and gives the frame's immediate data.
    #[inline]
    pub fn spend(&mut self) -> u32 {
        self.held -= 1;
        self.carried_out = self.carried_out.wrapping_add(self.owed);
        u32::from(std::mem::take(&mut self.owed)) | if self.standing { STANDING } else { 0 }
    }

    #[inline]
    fn obey_recall(&mut self) {
        if self.recall.take_if(|carried| *carried == self.carried_in).is_some() {
            self.standing = false;
            self.outbox.push_back(Signal::Return(std::mem::take(&mut self.held)));
        }
    }
}

/// One port's buffers that no peer has a right to.
pub struct Bank {
    free: u32,
    /// Never part of a window, so that windows of peers that are outside MPI starve nobody.
    reserve: u32,
    window: u32,
    askers: VecDeque<usize>,
    standing: VecDeque<usize>,
}

impl Bank {
    const LEAST_WINDOW: u32 = 4;

    pub fn new(buffers: u32, window: u32) -> Self {
        let (askers, standing) = Default::default();
        Self { free: buffers, reserve: buffers / 8, window, askers, standing }
    }

    /// Accounts for a frame. Its buffer must be posted again before a signal or a frame leaves.
    #[inline]
    pub fn frame_arrived(&mut self, account: &mut Account, immediate: u32) {
        account.held = account.held.saturating_add(immediate as u16);
        account.carried_in = account.carried_in.wrapping_add(immediate as u16);
        account.obey_recall();
        if immediate & STANDING == 0 || account.window == 0 {
            return self.free += 1;
        }
        account.owed += 1;
        if account.owed >= account.window / 2 {
            account.outbox.push_back(Signal::Grant(std::mem::take(&mut account.owed)));
        }
    }

    pub fn signal_arrived(&mut self, link: usize, account: &mut Account, signal: Signal) {
        match signal {
            Signal::Ask => self.askers.push_back(link),
            Signal::Grant(credits) | Signal::Stand(credits) => {
                account.held = account.held.saturating_add(credits);
                account.standing |= signal == Signal::Stand(credits);
                account.asked = false;
            }
            Signal::Recall(carried) => {
                account.recall = Some(carried);
                account.obey_recall();
            }
            Signal::Return(credits) => self.free += u32::from(credits),
            Signal::Farewell => {}
        }
    }

    /// Answers those who have asked, while there are buffers. `touched` learns who has new signals.
    #[inline]
    pub fn serve(&mut self, links: &mut [impl AsMut<Account>], mut touched: impl FnMut(usize)) {
        while self.free > 0
            && let Some(asker) = self.askers.pop_front()
        {
            let spare = self.free.saturating_sub(self.reserve);
            let account = links[asker].as_mut();
            touched(asker);
            if spare >= Self::LEAST_WINDOW {
                // Windows shrink as buffers run short, so that more peers get one.
                account.window = (spare / 8).clamp(Self::LEAST_WINDOW, self.window) as u16;
                self.free -= u32::from(account.window);
                account.outbox.push_back(Signal::Stand(account.window));
                self.standing.push_back(asker);
                continue;
            }
            self.free -= 1;
            account.outbox.push_back(Signal::Grant(1));
            if let Some(oldest) = self.standing.pop_front() {
                let account = links[oldest].as_mut();
                self.free += u32::from(std::mem::take(&mut account.owed));
                account.window = 0;
                account.outbox.push_back(Signal::Recall(account.carried_out));
                touched(oldest);
            }
        }
    }
}
