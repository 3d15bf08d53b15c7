//! The environment variables and MCA parameters that give hosts or placement. They act as defaults
//! for options.
//!
//! In a row's action, `o` is the options and `v` holds the values that were given.

use std::collections::BTreeMap;
use std::ffi::OsString;

use convoy_core::mca::Assignment;

use super::values::*;
use super::{Effect, Group, Row, directives};
use crate::Result;
use crate::job::options::Options;
use crate::plan::hostfile::Slots;
use crate::plan::policy::{MapBy, Policy};
use crate::text::{match_keyword, matches_name, parse_bool};

/// The rows, in groups. A name belongs to the first row that matches it. Rows are applied in order,
/// so a later row overrides an earlier one.
pub const GROUPS: &[Group] = &[
    ("Variables that are obeyed", VARIABLES),
    ("Parameters that are obeyed", PARAMETERS),
    ("Parameters of Convoy's own", DECLARED),
    ("Variables and parameters that are passed over", IGNORED),
    ("Variables and parameters that are refused", REFUSED),
];

const VARIABLES: &[Row] = obeyed! {
    "HYDRA_HOST_FILE" "" "`-f`, for programs that name no host."
        |o, v| set_hosts_from_variable(o, "-f", &v[0])?;
    "I_MPI_HYDRA_HOST_FILE" "" "`--hostfile`, likewise."
        |o, v| set_hosts_from_variable(o, "--hostfile", &v[0])?;
    "I_MPI_HYDRA_HOSTS_GROUP" "" "`-hosts-group`, likewise."
        |o, v| set_hosts_from_variable(o, "-hosts-group", &v[0])?;
    "I_MPI_PERHOST HYDRA_PPN" "" "`-ppn`. `all` is a rank for each hardware thread, and `allcores` for each core."
        |o, v| apply_option(o, "-ppn", &v[0])?;
    "HYDRA_RMK I_MPI_HYDRA_RMK" "" "`-rmk`."
        |o, v| apply_option(o, "-rmk", &v[0])?;
    "HYDRA_LAUNCHER HYDRA_BOOTSTRAP I_MPI_HYDRA_BOOTSTRAP" "" "`-launcher`, unless `plm_rsh_agent` is set."
        |o, v| apply_option(o, "-launcher", &v[0])?;
    "HYDRA_LAUNCHER_EXEC HYDRA_BOOTSTRAP_EXEC I_MPI_HYDRA_BOOTSTRAP_EXEC" "" "`-launcher-exec`, likewise."
        |o, v| apply_option(o, "-launcher-exec", &v[0])?;
    "HYDRA_LAUNCHER_EXTRA_ARGS HYDRA_LAUNCH_EXTRA_ARGS I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS" "" "`-bootstrap-exec-args`."
        |o, v| apply_option(o, "-bootstrap-exec-args", &v[0])?;
    "I_MPI_HYDRA_BRANCH_COUNT" "" "`-branch-count`."
        |o, v| apply_option(o, "-branch-count", &v[0])?;
    "HYDRA_IFACE I_MPI_HYDRA_IFACE" "" "`-iface`."
        |o, v| apply_option(o, "-iface", &v[0])?;
    "MPIEXEC_PORT_RANGE MPIEXEC_PORTRANGE MPICH_PORT_RANGE MPIR_CVAR_CH3_PORT_RANGE I_MPI_PORT_RANGE" "" "The ports for TCP, as `LOW:HIGH`."
        |o, v| set_tcp_port_range(o, as_utf8(&v[0])?)?;
    "HYDRA_ENV I_MPI_HYDRA_ENV" "" "`all` is `-genvall`, and `none` is `-genvnone`."
        |o, v| apply_flag(o, &format!("-genv{}", match_keyword(as_utf8(&v[0])?, "all none")?))?;
    "MPIEXEC_TIMEOUT" "" "`--timeout`."
        // MPICH's own default is -1.
        |o, v| if v[0] != "-1" { apply_option(o, "--timeout", &v[0])? };
    "I_MPI_JOB_TIMEOUT I_MPI_MPIEXEC_TIMEOUT" "" "The same."
        |o, v| if v[0] != "-1" { apply_option(o, "--timeout", &v[0])? };
    "MPIEXEC_UNIVERSE_SIZE" "" "`-usize`."
        |o, v| apply_option(o, "-usize", &v[0])?;
    "I_MPI_FAULT_CONTINUE" "" "`--with-ft`."
        |o, v| apply_option(o, "--with-ft", &v[0])?;
    "HYDRA_MAPPING" "" "`--map-by`."
        |o, v| apply_option(o, "--map-by", &v[0])?;
    "HYDRA_BINDING" "" "`--bind-to`."
        |o, v| apply_option(o, "--bind-to", &v[0])?;
    "HYDRA_MEMBIND" "" "`-membind`."
        |o, v| apply_option(o, "-membind", &v[0])?;
    "I_MPI_PIN_PROCESSOR_LIST I_MPI_PIN_PROCS" "" "A CPU for each rank of a host, as `0,3-5`; or `all`, `allcores` or `allsocks`, with any `:map=ORDER`."
        |o, v| change_policy_with_text(o, &v[0], Policy::set_processor_list)?;
    "I_MPI_PIN_DOMAIN" "" "What each rank gets: `core`, `cache1` to `cache3`, `numa`, `socket`, `node`, `[MASK,...]`, or `auto`, `omp` or a number of CPUs, with any `:compact`, `:platform` or `:scatter`."
        |o, v| change_policy_with_text(o, &v[0], Policy::set_pin_domain)?;
    "OMP_NUM_THREADS" "" "The size of an `omp` domain. Without it, that is the whole host."
        |o, v| change_policy_with_value(o, parse_omp_threads(&v[0]), |policy, count| policy.pinning.omp_threads = count);
    "I_MPI_PIN_ORDER" "" "Which domains the ranks take: `bunch` (default), `compact`, `range`, `scatter` or `spread`."
        |o, v| change_policy_with_text(o, &v[0], Policy::set_pin_order)?;
    "I_MPI_PIN_CELL" "" "With `core`, listed CPUs and the sizes of domains mean whole cores. The default is `unit`."
        |o, v| change_policy_with_text(o, &v[0], Policy::set_pin_cell)?;
    "I_MPI_PIN_PROCESSOR_EXCLUDE_LIST" "" "CPUs that no rank may use."
        |o, v| change_policy_with_text(o, &v[0], Policy::set_excluded_cpus)?;
    "I_MPI_PIN" "" "`off` is `--bind-to none`."
        |o, v| change_policy_with_text(o, &v[0], Policy::set_pinning_enabled)?;
};

const PARAMETERS: &[Row] = obeyed! {
    "orte_default_hostfile prte_default_hostfile" "" "`--hostfile`, for programs that name no host, outside an allocation."
        |o, v| o.default_hostfile = (v[0] != "none").then(|| hostfile(&v[0], Slots::Cores));
    "orte_default_dash_host prte_default_dash_host" "" "`--host`, for programs that name no host."
        |o, v| apply_option(o, "--host", &v[0])?;
    "orte_set_default_slots prte_set_default_slots" "" "The slots of a bare name in a hostfile: a number, `cores` or `hwthreads`."
        |o, v| set_default_slots(o, &v[0])?;
    "orte_allocation_required prte_allocation_required" "" "Refuse to run outside a batch system's allocation."
        |o, v| o.needs_batch_allocation = parse_mca_bool(&v[0])?;
    "orte_enable_recovery prte_enable_recovery" "" "`--enable-recovery`."
        |o, v| apply_flag_if_true(o, "--enable-recovery", &v[0])?;
    "orte_abort_on_non_zero_status prte_abort_on_non_zero_status state_base_error_non_zero_exit" "" "With 0, a rank that exits with a nonzero status outside MPI does not end the others. `--rtos error-nonzero-status=false` does the same."
        |o, v| o.tolerates_nonzero_status = Some(!parse_mca_bool(&v[0])?);
    "mapby" "" "`--map-by`."
        |o, v| apply_option(o, "--map-by", &v[0])?;
    "rankby" "" "`--rank-by`."
        |o, v| apply_option(o, "--rank-by", &v[0])?;
    "bindto" "" "`--bind-to`."
        |o, v| apply_option(o, "--bind-to", &v[0])?;
    "orte_rankfile rmaps_rank_file_path rmaps_rankfile_path" "" "`--rankfile`."
        |o, v| apply_option(o, "--rankfile", &v[0])?;
    "rmaps_rank_file_physical" "" "The rankfile has the kernel's numbers for CPUs, each of which stands for its core."
        |o, v| change_policy_with_value(o, parse_mca_bool(&v[0])?, |policy, is_on| policy.physical_rankfile = is_on);
    "rmaps_base_inherit rmaps_default_inherit" "" "`--map-by :INHERIT`."
        |o, v| change_policy_with_value(o, parse_mca_bool(&v[0])?, |policy, is_on| policy.is_inherited = is_on);
    "rmaps" "" "`seq` is `--map-by seq`. The other mappers follow from the options."
        |o, v| if v[0] == "seq" { set_map_by(o, MapBy::Sequential) };
    "rmaps_ppr_pattern rmaps_base_pattern" "" "`--ppr`."
        |o, v| apply_option(o, "--ppr", &v[0])?;
    "rmaps_ppr_n_pernode rmaps_base_n_pernode" "" "`-N`."
        |o, v| apply_option(o, "-N", &v[0])?;
    "rmaps_ppr_n_persocket rmaps_base_n_persocket" "" "`--npersocket`."
        |o, v| apply_option(o, "--npersocket", &v[0])?;
    "rmaps_ppr_pernode rmaps_base_pernode" "" "`--pernode`."
        |o, v| apply_flag_if_true(o, "--pernode", &v[0])?;
    "rmaps_base_byslot" "" "`--byslot`."
        |o, v| apply_flag_if_true(o, "--byslot", &v[0])?;
    "rmaps_base_bynode" "" "`--bynode`."
        |o, v| apply_flag_if_true(o, "--bynode", &v[0])?;
    "rmaps_base_bycore" "" "`--bycore`."
        |o, v| apply_flag_if_true(o, "--bycore", &v[0])?;
    "rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank" "" "`--cpus-per-proc`."
        |o, v| if v[0] != "0" { apply_option(o, "--cpus-per-proc", &v[0])? };
    "rmaps_base_no_oversubscribe" "" "`--nooversubscribe`."
        |o, v| apply_flag_if_true(o, "--nooversubscribe", &v[0])?;
    "rmaps_base_no_schedule_local" "" "`--nolocal`."
        |o, v| apply_flag_if_true(o, "--nolocal", &v[0])?;
    "hwloc_base_cpu_list hwloc_base_cpu_set hwloc_base_slot_list hwloc_default_cpu_list" "" "`--cpu-set`."
        |o, v| apply_option(o, "--cpu-set", &v[0])?;
    "hwloc_base_use_hwthreads_as_cpus hwloc_default_use_hwthread_cpus" "" "`--use-hwthread-cpus`."
        |o, v| apply_flag_if_true(o, "--use-hwthread-cpus", &v[0])?;
    "hwloc_base_bind_to_core mpi_paffinity_alone opal_paffinity_alone" "" "`--bind-to-core`."
        |o, v| apply_flag_if_true(o, "--bind-to-core", &v[0])?;
    "hwloc_base_bind_to_socket" "" "`--bind-to-socket`."
        |o, v| apply_flag_if_true(o, "--bind-to-socket", &v[0])?;
    "hwloc_base_report_bindings orte_report_bindings rmaps_base_display_map rmaps_base_display_devel_map" "" "`--report-bindings`."
        |o, v| apply_flag_if_true(o, "--report-bindings", &v[0])?;
    "orte_display_alloc ras_base_display_alloc" "" "`--display-allocation`."
        |o, v| apply_flag_if_true(o, "--display-allocation", &v[0])?;
    "orte_tag_output" "" "`--tag-output`."
        |o, v| apply_flag_if_true(o, "--tag-output", &v[0])?;
    "orte_timestamp_output" "" "`--timestamp-output`."
        |o, v| apply_flag_if_true(o, "--timestamp-output", &v[0])?;
    "iof_base_redirect_app_stderr_to_stdout" "" "`--merge-stderr-to-stdout`."
        |o, v| apply_flag_if_true(o, "--merge-stderr-to-stdout", &v[0])?;
    "orte_output_filename" "" "`--output-filename`."
        |o, v| apply_option(o, "--output-filename", &v[0])?;
    "orte_fork_agent odls_base_exec_agent" "" "`--exec-agent`."
        |o, v| apply_option(o, "--exec-agent", &v[0])?;
    "plm" "" "`rsh`, `ssh` and `^slurm` use `plm_rsh_agent` even under Slurm. `slurm` is `-launcher slurm`, and `isolated` is `-rmk user`."
        |o, v| directives::apply_plm_parameter(o, as_utf8(&v[0])?)?;
    "ras" "" "A list that begins with `^` is `-rmk user`, in an allocation of a system that it names."
        |o, v| o.excluded_batch_systems = as_utf8(&v[0])?.strip_prefix('^').unwrap_or_default().into();
    "mca_base_env_list_delimiter" "" "What separates the items of the next, in place of `;`."
        |o, v| o.env_list_delimiter = as_utf8(&v[0])?.chars().next();
    "mca_base_env_list" "" "`-x`, for each of `A=1;B`."
        |o, v| for item in as_utf8(&v[0])?.split(o.env_list_delimiter.unwrap_or(';')).filter(|item| !item.is_empty()) {
            apply_option(o, "-x", item)?;
        };
};

const DECLARED: &[Row] = rows! { Declared:
    "rmaps_base_mapping_policy rmaps_default_mapping_policy" "" "`--map-by`.";
    "rmaps_base_ranking_policy rmaps_default_ranking_policy" "" "`--rank-by`.";
    "hwloc_base_binding_policy hwloc_default_binding_policy" "" "`--bind-to`.";
    "rmaps_base_oversubscribe" "" "`--oversubscribe`.";
    "plm_rsh_agent plm_ssh_agent orte_rsh_agent" "" "The remote shell.";
    "plm_rsh_args plm_ssh_args" "" "More arguments for it.";
    "plm_rsh_no_tree_spawn plm_ssh_no_tree_spawn routed_radix" "" "Which hosts log in to which.";
    "plm_slurm_args" "" "More arguments for srun.";
};

const IGNORED: &[Row] = rows! { Ignored:
    "orte_keep_fqdn_hostnames prte_keep_fqdn_hostnames orte_strip_prefix prte_strip_prefix" "" "Names are always used as they are written.";
    "rmaps_base_verbose ras_base_verbose hwloc_base_verbose ras_gridengine_* I_MPI_DEBUG I_MPI_HYDRA_DEBUG HYDRA_DEBUG HYDRA_TOPO_DEBUG" ""
        "These trace another launcher's own work. `--report-bindings` shows the placement.";
    "I_MPI_PIN_MODE I_MPI_HYDRA_TOPOLIB HYDRA_TOPOLIB hwloc_base_mem_bind_failure_action" "" "They say how ranks are bound, and not where.";
    "ras_alps_* ras_loadleveler_* ras_slurm_* ras_lsf_* ras_tm_* ras_pbs_* ras_flux_*" "" "They tune Open MPI's own readers of allocations. Ranks get the hosts and slots that the job was granted.";
    "rmaps_dist_* rmaps_mindist_priority rmaps_ppr_priority rmaps_rank_file_priority rmaps_resilient_priority rmaps_round_robin_priority rmaps_seq_priority" ""
        "The mapper follows from the options, and mapping by a device is refused there.";
    "I_MPI_PIN_RESPECT_CPUSET I_MPI_PIN_RESPECT_HCA" "" "Ranks always keep to the allowed CPUs, and an adapter only hints at which.";
    "I_MPI_PIN_INFO* I_MPI_PIN_MAP* I_MPI_PIN_UNIT I_MPI_PIN_DOM" "" "Intel's launcher sets them for its own ranks.";
    "I_MPI_JOB_RESPECT_PROCESS_PLACEMENT ras_base_launch_orted_on_hn" "" "`-ppn` and hostfiles always win over an allocation, and only its hosts get ranks.";
    "I_MPI_FABRICS I_MPI_OFI_PROVIDER FI_PROVIDER UCX_TLS UCX_NET_DEVICES" "" "They choose among another library's transports. `btl` chooses among Convoy's.";
};

const REFUSED: &[Row] = rows! { Refused:
    "HYDRA_CONFIG_FILE" "" "Put its options on the command line.";
    "orte_max_vm_size prte_max_vm_size prte_set_default_slots_override" "" "Name the hosts and their slots with `--host` or `--hostfile`.";
    "prte_use_topo_file hwloc_use_topo_file" "" "Unset it: each host's own topology is read. `--cpu-set` narrows it.";
    "I_MPI_GTOOL" "" "Put the tool's command before the program.";
    "I_MPI_BIND_NUMA I_MPI_BIND_ORDER I_MPI_HBW_POLICY" "" "Use `-membind`, or run each rank under `numactl`.";
    "hwloc_base_mem_alloc_policy hwloc_default_mem_alloc_policy" "" "Use `-membind`, or run each rank under `numactl --localalloc`.";
    "I_MPI_PIN_* rmaps_* ras_* hwloc_base_* hwloc_default_*" "" "Unset it, and place the ranks with `--map-by`, `--bind-to` or `--rankfile`.";
};

/// Returns the options that the environment and the parameters stand for. In both lists, later
/// entries override earlier ones.
pub fn default_options(
    environment: &[(OsString, OsString)],
    parameters: &[Assignment],
) -> Result<Options> {
    let rows = Vec::from_iter(GROUPS.iter().flat_map(|(_, rows)| *rows));
    // Variables have capitals in their names, and parameters have none.
    let is_variable = |name: &str| name.starts_with(char::is_uppercase);
    let variables = environment.iter().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| is_variable(name))?;
        Some((name, value.clone(), name.to_owned()))
    });
    let parameters = parameters.iter().filter(|it| !is_variable(&it.name)).map(|it| {
        (it.name.as_str(), (&it.text).into(), format!("{}, from {}", it.name, it.origin))
    });

    // Only the value that wins is checked, so that a user can override a bad one in a system file.
    let mut winning_values = BTreeMap::new();
    for (name, value, label) in variables.chain(parameters) {
        let has_name = |row: &&Row| row.spellings().any(|pattern| matches_name(pattern, name));
        if let Some(index) = rows.iter().position(has_name) {
            let are_synonyms = matches!(rows[index].effect, Effect::Obeyed(_));
            winning_values.insert((index, if are_synonyms { "" } else { name }), (value, label));
        }
    }
    let mut options = Options::default();
    for ((index, _), (value, label)) in winning_values {
        let word = value.to_string_lossy();
        let is_off = word == "none" || word == "-1" || parse_bool(&word) == Ok(false);
        if !(word.trim().is_empty() || (is_off && matches!(rows[index].effect, Effect::Refused))) {
            rows[index].apply(&mut options, &[value]).map_err(|why| format!("{label}: {why}"))?;
        }
    }
    Ok(options)
}
