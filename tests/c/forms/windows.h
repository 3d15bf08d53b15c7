/* This rank alone accesses the next one's cell. */
static void access_cell(MPI_Win win) {
#define CELL NEXT, 0, 1, MPI_INT
    int value = 10, seen = 0;
    MPI_Win_lock_all(0, win);
    TWIN(Put)(&value, 1, MPI_INT, CELL, win), MPI_Win_flush_all(win);
    TWIN(Get)(&seen, 1, MPI_INT, CELL, win), MPI_Win_flush_local(NEXT, win);
    CHECK_EQ(seen, 10);
    TWIN(Accumulate)(&value, 1, MPI_INT, CELL, MPI_SUM, win);
    TWIN(Get_accumulate)(&value, 1, MPI_INT, &seen, 1, MPI_INT, CELL, MPI_SUM, win), MPI_Win_flush_local_all(win);
    CHECK_EQ(seen, 20);
    MPI_Win_flush_all(win);
    value = 3;
    TWIN(Rput)(&value, 1, MPI_INT, CELL, win, &request), finish(), MPI_Win_flush_all(win);
    TWIN(Rget)(&seen, 1, MPI_INT, CELL, win, &request), finish();
    CHECK_EQ(seen, 3);
    TWIN(Raccumulate)(&value, 1, MPI_INT, CELL, MPI_PROD, win, &request), finish();
    TWIN(Rget_accumulate)(&value, 1, MPI_INT, &seen, 1, MPI_INT, CELL, MPI_PROD, win, &request), finish();
    CHECK_EQ(seen, 9);
    MPI_Compare_and_swap(&rank, (int[]){27}, &seen, MPI_INT, NEXT, 0, win);
    MPI_Win_flush_all(win);
    CHECK_EQ(seen, 27);
    MPI_Barrier(WORLD);
    MPI_Win_sync(win);
    MPI_Win_unlock_all(win);
}

CASE(windows_of_each_flavour_take_every_access) {
    int own, *cell = &own, *neighbours;
    MPI_Win win;
    for (int flavour = 0; flavour < 3; flavour++) {
        if (flavour == 0) TWIN(Win_create)(cell, sizeof own, sizeof own, MPI_INFO_NULL, WORLD, &win);
        if (flavour == 1) TWIN(Win_allocate)(sizeof own, sizeof own, MPI_INFO_NULL, WORLD, &cell, &win);
        if (flavour == 2) TWIN(Win_allocate_shared)(sizeof own, sizeof own, MPI_INFO_NULL, WORLD, &cell, &win);
        access_cell(win);
        CHECK_EQ(*cell, PREVIOUS);
        MPI_Aint bytes;
        Displacement unit;
        MPI_Barrier(WORLD);
        TWIN(Win_shared_query)(win, MPI_PROC_NULL, &bytes, &unit, &neighbours);
        CHECK(!bytes || *neighbours == size - 1);
        if (flavour == 2) {
            TWIN(Win_shared_query)(win, NEXT, &bytes, &unit, &neighbours);
            CHECK(bytes == sizeof own && unit == sizeof own && *neighbours == rank);
        }
        MPI_Win_free(&win);
    }
}
