//! The launcher's parameters. They are declared here so that the ranks know their names too.
//!
//! `plm_rsh_agent` names the remote shell, as in Open MPI. Elsewhere, an agent is Convoy's per-host
//! daemon, like Open MPI's `prted`.

use convoy_core::mca::Component;

pub const DEFAULT_REMOTE_SHELL: &str = "ssh : rsh";

convoy_core::parameters! {
    pub struct RemoteSettings: "plm_rsh" {
        /// The program that runs a command on another host, with any arguments. Of several,
        /// separated by colons, the first that is installed is used. At its default, srun
        /// takes its place inside a Slurm allocation.
        agent: String = DEFAULT_REMOTE_SHELL.into(), level 2, scope Readonly,
            synonyms ["plm_ssh_agent", "orte_rsh_agent"];
        /// More arguments for that program, such as `-p 2222`.
        args: String = String::new(), level 2, scope Readonly, synonyms ["plm_ssh_args"];
        /// Reach every host from mpiexec's own, for hosts that cannot log in to each other.
        no_tree_spawn: bool = false, level 3, scope Readonly, synonyms ["plm_ssh_no_tree_spawn"];
        /// How many hosts each host logs in to. Those reach the rest, as a tree.
        radix: u32 = 32, level 5, scope Readonly, name "routed_radix", range 1..=1 << 16;
        /// For how many seconds a host may be silent before it counts as lost. 0 is for ever.
        heartbeat_timeout: u32 = 20, level 3, scope Readonly, name "plm_heartbeat_timeout";
    }
}

convoy_core::parameters! {
    pub struct LocalSettings: "odls_base" {
        /// For how many seconds ranks may go on after a signal from outside, such as SIGTERM or
        /// Ctrl-C, has been passed on to them. Then they are killed.
        sigkill_timeout: u32 = 30, level 2, scope Readonly;
        /// Show the ranks' stacks at the time limit, and trace each rank so that its stack is shown
        /// if it crashes. No debugger can then attach. `mpiexec --get-stack-traces` sets it.
        stack_traces: bool = false, level 2, scope Readonly;
    }
}

convoy_core::parameters! {
    pub struct SlurmSettings: "plm_slurm" {
        /// More arguments for the srun that starts each host's agent.
        args: String = String::new(), level 3, scope Readonly;
    }
}

convoy_core::parameters! {
    pub struct RendezvousSettings: "plm_rendezvous" {
        /// For how many seconds an mpiexec with `--rendezvous` waits for the other hosts. 0 is for
        /// ever.
        timeout: u32 = 600, level 2, scope Readonly;
    }
}

convoy_core::parameters! {
    pub struct MappingSettings: "rmaps_base" {
        /// Allow more ranks on a host than it has slots.
        oversubscribe: bool = true, level 2, scope Readonly;
        /// The default for mpiexec's `--map-by`.
        mapping_policy: String = String::new(), level 2, scope Readonly,
            synonyms ["rmaps_default_mapping_policy"];
        /// The default for mpiexec's `--rank-by`.
        ranking_policy: String = String::new(), level 2, scope Readonly,
            synonyms ["rmaps_default_ranking_policy"];
        /// The default for mpiexec's `--bind-to`.
        binding_policy: String = String::new(), level 2, scope Readonly,
            name "hwloc_base_binding_policy", synonyms ["hwloc_default_binding_policy"];
    }
}

convoy_core::parameters! {
    pub struct FtSettings: "mpi_ft" {
        /// Whether the job goes on when ranks or hosts die. `mpiexec --with-ft ulfm` sets it.
        enable: bool = false, level 2, scope Readonly;
        /// For how many milliseconds after a member's failure a collective that does not need that
        /// member may still finish. Then it fails.
        grace_milliseconds: u32 = 200, level 5, scope Readonly;
    }
}

convoy_core::parameters! {
    pub struct CheckpointSettings: "checkpoint" {
        /// The program that saves and restores a host's processes, by its name or its path.
        criu: String = "criu".into(), level 2, scope Readonly;
    }
}

/// The components that every registry has, the library's as well as the launcher's.
pub const DESCRIPTORS: &[Component] = &[
    Component::new("mpi", "ft", "Fault tolerance (ULFM).").parameters(FtSettings::DECLARED),
    Component::framework("checkpoint", "Saves and resumes jobs.")
        .parameters(CheckpointSettings::DECLARED),
    Component::framework("odls", "Starts, signals and ends the ranks of a host.")
        .parameters(LocalSettings::DECLARED),
    Component::new("plm", "rsh", "Starts ranks on other hosts, over ssh.")
        .parameters(RemoteSettings::DECLARED),
    Component::new("plm", "slurm", "Starts ranks on other hosts, with srun.")
        .parameters(SlurmSettings::DECLARED),
    Component::new("plm", "rendezvous", "Forms a job from an mpiexec on each host.")
        .parameters(RendezvousSettings::DECLARED),
    Component::framework("rmaps", "Places ranks on hosts and CPUs.")
        .parameters(MappingSettings::DECLARED),
];
