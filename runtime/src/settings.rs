//! The parameters of the library as a whole, of the btl framework, of the BTL `self`, and of
//! OpenSHMEM.

use convoy_core::mca::{Component, ComponentList, Verbosity};

convoy_core::parameters! {
    pub struct Settings: "mpi" {
        /// Whether to check that tags are in range, that datatypes are committed, and that buffers
        /// are not null or aliased. Handles, ranks, counts and output pointers are always checked.
        param_check: bool = true, level 3, anytime;
        /// How many microseconds a waiting rank polls before it sleeps in the kernel. A wake-up
        /// then adds under 1% to its wait. Where ranks outnumber CPUs, a rank polls for a tenth of
        /// this for every four ranks on a CPU.
        spin_microseconds: u32 = 10_000, level 4, range 0..=10_000_000;
        /// Whether a waiting rank gives up its CPU after every poll. It does so anyway when a host
        /// has more ranks than CPUs.
        yield_when_idle: bool = false, level 4;
        /// Whether a thread finishes transfers and nonblocking collectives while the program
        /// computes. It sleeps until there is work. Every MPI call then takes a lock.
        async_progress: bool = false, level 3;
        /// Whether a thread answers one-sided accesses while the program computes. It starts with
        /// the first window that is served by messages, and every MPI call then takes a lock.
        window_thread: bool = true, level 4;
        /// Whether a proven deadlock ends the job. If not, it is reported and the ranks are left
        /// for a debugger.
        abort_on_deadlock: bool = true, level 3;
        /// For how many seconds `MPI_Comm_connect` waits for the port's owner to accept, unless
        /// the info key `timeout` says otherwise. 0 is for ever.
        connect_timeout: u32 = 600, level 3, anytime;
        /// Whether rank 0 prints the parameters that are not at their defaults: any value but an
        /// empty one, 0 or `none` does so, and `all` or `default` prints the rest too.
        show_mca_params: String = String::new(), level 3;
    }
}

convoy_core::counters! {
    pub struct Counters: "mpi" {
        /// Times that a waiting rank has slept in the kernel.
        sleeps: Counter;
    }
}

convoy_core::parameters! {
    pub struct BtlSettings: "btl" {
        /// The transports to use, or after `^` to leave out. A rank always reaches itself.
        components: ComponentList = ComponentList::default(), level 2, name "btl";
        /// From 10 up, each rank says which transports it has opened.
        base_verbose: Verbosity = Verbosity::ERROR, level 8;
        /// Whether `MPI_Finalize` shows which transport and interface each pair of hosts used.
        base_report: bool = false, level 3, scope JobEq;
    }
}

convoy_core::parameters! {
    pub struct SelfSettings: "btl_self" {
        /// The longest message to a rank's own self that is sent without waiting for its receive.
        eager_limit: usize = 128 << 10, level 4, range 0..=64 << 20;
    }
}

convoy_core::enumeration! {
    pub enum ShareStaticData: "oshmem_share_static_data_choices" {
        Never = 0 "never",
        Always = 1 "always",
        Auto = 2 "auto",
    }
}

convoy_core::parameters! {
    pub struct ShmemSettings: "oshmem" {
        /// The size of each PE's symmetric heap, unless `SHMEM_SYMMETRIC_SIZE` is set.
        symmetric_size: usize = 256 << 20, level 2, range 0..=1 << 46;
        /// Whether `shmem_init` moves the program's global variables into shared memory, or leaves
        /// them to be reached by messages. What another thread stores to them meanwhile may be
        /// lost, so `auto` moves them only if the program has no other thread yet.
        share_static_data: ShareStaticData = ShareStaticData::Auto, level 4;
    }
}

pub const OSHMEM: Component =
    Component::framework("oshmem", "The OpenSHMEM library.").parameters(ShmemSettings::DECLARED);

pub const MPI: Component = Component::framework("mpi", "The MPI library as a whole.")
    .parameters(Settings::DECLARED)
    .counters(Counters::DECLARED);

pub const BTL: Component =
    Component::framework("btl", "Transports, which move bytes between ranks.")
        .parameters(BtlSettings::DECLARED);

pub const BTL_SELF: Component = Component::new("btl", "self", "A rank's messages to itself.")
    .parameters(SelfSettings::DECLARED);
