//! The framework's parameters and counters.

use convoy_core::mca::{Component, ComponentList};

convoy_core::parameters! {
    pub struct Settings: "accelerator" {
        /// The components to use, or after `^` to leave out. With `null`, every buffer is taken to
        /// be on the host.
        components: ComponentList = ComponentList::default(), level 2, name "accelerator";
        /// Up to this many bytes, a GPU's data is sent and reduced by way of the host, and a send
        /// need not wait for its receive.
        eager_limit: usize = 4 << 10, level 4;
        /// Whether a message between GPUs of one host is copied from one straight to the other.
        ipc: bool = true, level 4;
        /// The most bytes of other ranks' GPU memory that a context keeps mapped once it has been idle
        /// for a second. Memory that its owner has freed is not released while it is mapped.
        ipc_cache_size: usize = 2 << 30, level 5;
        /// Whether the network's adapter reads and writes a GPU's memory itself, where it can.
        dmabuf: bool = true, level 4;
        /// The most bytes of GPU memory that a rank keeps registered with the adapter once it has
        /// been idle for a second. Memory that the program has freed is not released while it is.
        dmabuf_cache_size: usize = 2 << 30, level 5;
        /// The most bytes of a GPU's memory that a context keeps for later calls.
        scratch_cache_size: usize = 256 << 20, level 5;
        /// The bytes in one step of the pipeline between a GPU and the network.
        staging_size: usize = 512 << 10, level 5, range 4 << 10..=1 << 30;
        /// The most pinned memory that a context takes for those steps.
        staging_limit: usize = 64 << 20, level 5;
        /// Whether long vectors are reduced on the GPU, where Convoy has a kernel for them.
        kernels: bool = true, level 5;
    }
}

convoy_core::counters! {
    pub struct Counters: "accelerator" {
        /// Copies that a GPU's driver was asked for. A two-dimensional one counts once.
        copies: Counter;
        /// Bytes copied between a GPU and the host.
        host_bytes: Aggregate;
        /// Bytes read through another rank's IPC handle.
        ipc_bytes: Aggregate;
        /// IPC handles that were opened, and not found in the cache.
        ipc_opens: Counter;
        /// Reductions that ran on a GPU.
        reductions: Counter;
        /// Times that a rank waited for a GPU, instead of polling an event.
        waits: Counter;
    }
}

pub const DESCRIPTORS: &[Component] = &[
    Component::framework("accelerator", "Buffers in a GPU's memory.")
        .parameters(Settings::DECLARED)
        .counters(Counters::DECLARED),
    Component::new("accelerator", "cuda", "NVIDIA's GPUs, through the program's libcuda."),
    Component::new("accelerator", "rocm", "AMD's GPUs, through the program's libamdhip64."),
];
