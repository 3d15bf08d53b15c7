//! Warnings about parameter names that no component declares.

use super::Assignment;
use super::select::{ALIASES, open_mpi_components};

/// The first words of the names of Open MPI's, PRRTE's and PMIx's frameworks.
const OPEN_MPI_FRAMEWORKS: &str = "allocator atomic backtrace bml common crs dl errmgr \
    ess fbtl fcoll filem fs gds grpcomm hook hwloc if installdirs io iof memchecker memheap memory \
    mpool mtl odls ompi oob op opal orte osc oshmem part patcher plm pmix pml prte prtedl prteif prtereachable psec ptl ras \
    rcache reachable rmaps rml routed rtc schizo scoll sharedfp shmem smsc spml sshmem state \
    threads timer topo vprotocol";

/// The prefixes of Open MPI's own parameters inside frameworks that Convoy has too.
const OPEN_MPI_PREFIXES: &str = "accelerator_base_ accelerator_cuda_ accelerator_rocm_ accelerator_ze_ \
    btl_base_warn_ btl_sm_backing_directory btl_sm_segment_size \
    btl_sm_fbox_ btl_tcp_progress_thread cpu_type initial_wdir mca_base_env_list mca_base_component_show_load_errors \
    mca_component_show_load_errors mpi_add_procs_cutoff mpi_built_with_ mpi_cuda_support \
    mpi_leave_pinned mpi_oversubscribe mpi_paffinity_alone mpi_warn_on_fork num_procs";

/// The most characters of a name that are compared. No real name is nearly as long, and an edit
/// distance takes quadratic time.
const MAX_COMPARED: usize = 128;

/// Turns `btl_vader_x` into `btl_sm_x`, and so on.
pub(super) fn resolve_component_alias(name: &str) -> Option<String> {
    let (component, rest) = name.strip_prefix("btl_")?.split_once('_')?;
    let (_, real) = ALIASES.iter().find(|alias| alias.0 == component)?;
    Some(format!("btl_{real}_{rest}"))
}

/// Returns the warning for an unknown name, or `None` if the name is one of Open MPI's that Convoy
/// does not need.
pub(super) fn warning(unknown: &Assignment, known: &[&str]) -> Option<String> {
    let Assignment { name, origin, .. } = unknown;
    let real = resolve_component_alias(name).unwrap_or_else(|| name.to_ascii_lowercase());
    let real: String = real.chars().take(MAX_COMPARED).collect();
    let nearest = known.iter().map(|&known| (strsim::osa_distance(&real, known), known)).min();

    let mut words = real.split('_');
    let (framework, component) = (words.next()?, words.next().unwrap_or_default());
    let declared = |prefix: String| known.iter().any(|known| known.starts_with(&prefix));
    let is_for_absent_component = open_mpi_components(framework).contains(&component)
        && !declared(format!("{framework}_{component}_"));
    let is_from_open_mpi = OPEN_MPI_FRAMEWORKS.split(' ').any(|other| other == framework)
        || OPEN_MPI_PREFIXES.split(' ').any(|prefix| real.starts_with(prefix));
    let misspelt = nearest.is_some_and(|(distance, nearest)| {
        distance <= 2 && nearest.split('_').next() == Some(framework)
    });
    if is_for_absent_component || (is_from_open_mpi && !misspelt) {
        return None;
    }
    let hint = nearest.map(|(_, nearest)| format!("; the nearest name is {nearest}"));
    let hint = hint.unwrap_or_default();
    Some(format!("ignored the unknown parameter {name:.MAX_COMPARED$}, from {origin}{hint}"))
}
