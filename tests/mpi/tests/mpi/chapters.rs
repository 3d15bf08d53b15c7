//! One-sided communication and MPI-IO.

cases! { "windows":
    fences_order_long_and_strided_accesses on 1 & 3,
    locks_exclude_and_atomics_lose_no_update on 2 & 4,
    an_access_out_of_range_fails_and_writes_nothing on 2,
}

cases! { "files":
    a_collective_access_has_very_many_irregular_runs on 3,
    collective_accesses_interleave_and_spare_the_holes on 1 & 2 & 5,
    the_shared_pointer_orders_ranks_and_external32_is_big_endian on 3,
    failures_have_their_class_on_every_rank on 3,
    one_ranks_bad_argument_fails_a_collective_access_on_all on 3,
}
