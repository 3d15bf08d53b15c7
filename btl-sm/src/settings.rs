//! The parameters and counters of the shared-memory BTL.
//!
//! The help texts call the FIFO the "inbox", and a fast box a peer's "ring of its own".

use convoy_core::mca::Component;

convoy_core::enumeration! {
    pub enum SingleCopy: "btl_sm_single_copy_mechanisms" {
        /// `process_vm_readv`, where the kernel allows it.
        Cma = 1 "cma",
        /// Open MPI's names for mechanisms that Convoy lacks. They mean `cma`.
        Xpmem = 0 "xpmem",
        Knem = 2 "knem",
        /// Every message goes through the rings.
        None = 3 "none",
        /// The same as `none`.
        Emulated = 4 "emulated",
    }
}

convoy_core::parameters! {
    pub struct Settings: "btl_sm" {
        /// The longest message that is sent without waiting for its receiver.
        eager_limit: usize = 64 << 10, level 4, range 0..=64 << 20, synonyms ["btl_vader_eager_limit"];
        /// The most bytes of a message that are copied into shared memory at a time. The receiver
        /// copies one piece out while the sender copies the next in.
        max_send_size: usize = 32 << 10, level 4, range 64..=4 << 20, scope JobEq,
            synonyms ["btl_vader_max_send_size"];
        /// The most bytes in each ring, rounded up to a power of two that holds two pieces.
        ring_size: usize = 1 << 20, level 5, range 4 << 10..=64 << 20, scope JobEq;
        /// The most bytes in the peers' own rings at one rank, all together. On a host with many
        /// ranks, this makes the rings smaller than btl_sm_ring_size.
        ring_memory: usize = 2 << 20, level 5, range 4 << 10..=1 << 36, scope JobEq;
        /// How many peers may have a ring of their own at each rank. The rest share its inbox. A
        /// peer that has fallen idle gives its ring up to a busy one.
        max_rings: usize = 16, level 5, range 0..=1024, scope JobEq,
            synonyms ["btl_sm_fbox_max", "btl_vader_fbox_max"];
        /// How many pieces a rank sends to a peer's inbox before it asks for a ring of its own.
        ring_threshold: u32 = 16, level 5, synonyms ["btl_sm_fbox_threshold", "btl_vader_fbox_threshold"];
        /// The bytes that each rank has for collectives through shared memory. A page costs nothing
        /// until it is used.
        area_size: usize = 4 << 20, level 5, range 0..=1 << 30, scope JobEq;
        /// How a receiver reads a long message straight from a sender that is busy outside MPI or
        /// has no CPU: `cma`, or `none`.
        single_copy_mechanism: SingleCopy = SingleCopy::Cma, level 3,
            synonyms ["btl_vader_single_copy_mechanism"];
    }
}

impl Settings {
    pub fn max_frame_payload(&self) -> usize {
        self.max_send_size / 64 * 64
    }

    pub fn uses_single_copy(&self) -> bool {
        !matches!(self.single_copy_mechanism, SingleCopy::None | SingleCopy::Emulated)
    }
}

convoy_core::counters! {
    pub struct Counters: "btl_sm" {
        /// Bytes read straight from another process's memory.
        single_copy_bytes: Aggregate;
        /// Times that this rank woke a sleeping peer.
        wakeups_sent: Counter;
        /// Times that this rank has taken a ring of its own at a peer.
        rings_claimed: Counter;
        /// Times that this rank has given such a ring up to a busier one.
        rings_released: Counter;
    }
}

pub const COMPONENT: Component =
    Component::new("btl", "sm", "Messages through shared memory, within a host.")
        .parameters(Settings::DECLARED)
        .counters(Counters::DECLARED);
