//! A port's datagram queue pair, over which connections are agreed.

use std::io;
use std::sync::Arc;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::address::{Address, MAX_RAILS, Port};
use crate::discovery::Site;
use crate::ibv::{CompletionQueue, Handle, QueuePair, SharedQueue, Work};
use crate::pool::Pool;
use crate::settings::Settings;

/// It says all that its sender knows, so a lost or repeated one does no harm.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Hello {
    /// The receiver's.
    pub password: [u8; 16],
    pub from: Address,
    pub queue_pairs: [u32; 1 + MAX_RAILS],
    /// The sender's queue pairs are ready to receive.
    pub connected: u16,
    /// The sender knows that the receiver's are, and needs no answer.
    pub satisfied: u16,
}

const _: () = assert!(size_of::<Hello>() <= 256, "it must fit the least MTU");

/// Room for a route header, which comes before every datagram.
const GRH: usize = 40;
const RECEIVES: u32 = 96;
const SENDS: u32 = 32;

pub struct Door {
    pair: QueuePair,
    pub completions: Arc<CompletionQueue>,
    receives: Arc<SharedQueue>,
    /// The slots for receives, then those for sends.
    pool: Pool,
    sending: [Option<Handle>; SENDS as usize],
}

impl Door {
    pub const PINNED_BYTES: usize = (RECEIVES + SENDS) as usize * (GRH + size_of::<Hello>());

    pub fn new(site: &Site) -> io::Result<Self> {
        let completions = CompletionQueue::new(&site.device, RECEIVES + SENDS)?;
        let receives = SharedQueue::new(&site.device, RECEIVES)?;
        let pool = Pool::new(&site.device, RECEIVES + SENDS, GRH + size_of::<Hello>())?;
        receives.post((0..RECEIVES).map(|slot| (slot.into(), Some(pool.whole(slot)))))?;
        let pair = QueuePair::datagram(site, &completions, &receives, SENDS)?;
        Ok(Self { pair, completions, receives, pool, sending: Default::default() })
    }

    pub fn number(&self) -> u32 {
        self.pair.number
    }

    /// With no slot free, the hello is as good as lost, and will be repeated.
    pub fn send(
        &mut self,
        site: &Site,
        to: &Port,
        with: &Settings,
        hello: &Hello,
    ) -> io::Result<()> {
        let Some(index) = self.sending.iter().position(Option::is_none) else { return Ok(()) };
        let (slot, len) = (RECEIVES + index as u32, size_of::<Hello>());
        self.pool.bytes(slot, len).copy_from_slice(hello.as_bytes());
        let mut work = Work::send(Some(self.pool.memory(slot, len)), 0);
        work.label(slot.into(), true);
        self.sending[index] = Some(self.pair.post_to(site, to, with, work)?);
        Ok(())
    }

    /// Takes what has come, and has whatever comes later make the descriptor readable.
    pub fn receive(&mut self) -> io::Result<Vec<Hello>> {
        self.completions.acknowledge();
        self.completions.arm()?;
        let (mut hellos, mut completions) = (Vec::new(), Vec::new());
        loop {
            self.completions.poll(&mut completions);
            if completions.is_empty() {
                return Ok(hellos);
            }
            for completion in completions.drain(..) {
                let slot = completion.id as u32;
                if let Some(index) = slot.checked_sub(RECEIVES) {
                    self.sending[index as usize] = None;
                    continue;
                }
                let bytes = self.pool.bytes(slot, completion.len).get(GRH..).unwrap_or_default();
                hellos.extend(Hello::read_from_bytes(bytes));
                self.receives.post([(completion.id, Some(self.pool.whole(slot)))].into_iter())?;
            }
        }
    }
}
