//! The tool interface, MPI_T.

cases! { "tools":
    tools_outlive_mpi on 2,
    tools_end_before_init_and_in_mid_run on 2,
    cvar_get_info_checks_its_arguments on 1,
    cvars_are_described_from_any_thread on 1,
    cvar_writes_take_effect_or_are_refused on 2,
    sessions_count_independently on 2,
    pvar_stop on 2,
    queue_lengths_are_for_each_communicator on 2,
}
