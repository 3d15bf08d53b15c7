/* In a file, no rank's wait depends on what another rank chooses to do. A wait that does makes these cases hang. */
#include "opening.h"
#include "outside.h"
#include <fcntl.h>

enum { READ, IREAD, WRITE, SIZE, SHARED_POSITION, SHARED_READ, SEEK, SYNC, OPEN, POLLS };

static void poll_once(int way, MPI_File file, MPI_File own) {
    MPI_Request request;
    MPI_Offset offset;
    int value = 0;
    if (way == READ) MPI_File_read_at(file, 0, &value, 1, MPI_INT, MPI_STATUS_IGNORE);
    if (way == IREAD) MPI_File_iread_at(file, 0, &value, 1, MPI_INT, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (way == WRITE) MPI_File_write_at(file, 0, &value, 1, MPI_INT, MPI_STATUS_IGNORE);
    if (way == SIZE) MPI_File_get_size(file, &offset);
    if (way == SHARED_POSITION) MPI_File_get_position_shared(file, &offset);
    if (way == SHARED_READ) MPI_File_read_shared(file, &value, 0, MPI_INT, MPI_STATUS_IGNORE);
    if (way == SEEK) MPI_File_seek(file, 0, MPI_SEEK_END);
    if (way == SYNC) MPI_File_sync(own);
    if (way == OPEN) own = new_file(MPI_COMM_SELF, "own"), MPI_File_close(&own);
}

CASE(a_rank_that_polls_a_file_serves_others) {
    MPI_File file = new_file(WORLD, "polled"), own = new_file(MPI_COMM_SELF, "own");
    for (int way = 0; way < POLLS; way++) {
        if (rank == 0) {
            announce("polling");
            while (unlink("served")) poll_once(way, file, own);
        } else {
            stay_outside_until("polling");
            MPI_File_write_shared(file, &way, 1, MPI_INT, MPI_STATUS_IGNORE);
            announce("served");
        }
    }
    MPI_File_close(&own), MPI_File_close(&file);
}

CASE(no_nonblocking_access_waits_for_the_keeper_of_the_shared_pointer) {
    int values[] = {0, 1, 2, 3}, found[4], flag;
    MPI_Request requests[3];
    MPI_File file = new_file(WORLD, "shared");
    if (rank == 0) announce("outside"), stay_outside_until("begun");
    if (rank == 1) {
        stay_outside_until("outside");
        for (int i = 0; i < 2; i++) MPI_File_iwrite_shared(file, values + i, 1, MPI_INT, requests + i);
    }
    MPI_File_iwrite_at_all(file, 0, values, 0, MPI_INT, requests + 2);
    if (rank == 1) {
        MPI_Testall(3, requests, &flag, MPI_STATUSES_IGNORE);
        CHECK(!flag);
        announce("begun");
    }
    MPI_File_write_ordered(file, values + 2 + rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_Waitall(rank ? 3 : 1, rank ? requests : requests + 2, MPI_STATUSES_IGNORE);
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    MPI_File_read_at(file, 0, found, 4, MPI_INT, MPI_STATUS_IGNORE);
    CHECK_ASCENDING(found, 4, 0);
    MPI_File_close(&file);
}

CASE(the_shared_pointer_moves_while_rank_0_is_outside_mpi) {
    enum { EACH = 500 };
    int *found = zeroed(EACH * size, sizeof(int)), *counts = zeroed(size, sizeof(int));
    MPI_Comm writers;
    MPI_File file = new_file(WORLD, "log");
    MPI_Comm_split(WORLD, rank > 0, 0, &writers);
    for (int i = 0; i < EACH && rank > 0; i++) MPI_File_write_shared(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_Barrier(writers);
    if (rank == 0) stay_outside_until("written");
    if (rank == 1) announce("written");
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    MPI_File_read_at(file, 0, found, EACH * size, MPI_INT, MPI_STATUS_IGNORE);
    for (int i = 0; i < EACH * size; i++) counts[found[i]]++;
    for (int i = 0; i < size; i++) CHECK_EQ(counts[i], EACH);
    MPI_File_close(&file);
}

/* Rank 1 keeps a lock of its own until rank 0, which needs that lock, has answered it. */
CASE(a_rank_that_waits_for_a_lock_serves_others) {
    MPI_File file = new_file(WORLD, "locked");
    MPI_File_set_atomicity(file, 1);
    for (int blocking = 0; blocking < 2; blocking++) {
        int value = 7 + blocking, own = open("locked", O_RDWR), flag;
        MPI_Request request;
        MPI_Offset offset;
        if (rank == 1) {
            CHECK(!lockf(own, F_LOCK, sizeof value));
            announce("holding");
            stay_outside_until("asking");
            MPI_File_get_position_shared(file, &offset);
        } else if (stay_outside_until("holding"), blocking) {
            announce("asking");
            MPI_File_write_at(file, 0, &value, 1, MPI_INT, MPI_STATUS_IGNORE);
        } else {
            MPI_File_iwrite_at(file, 0, &value, 1, MPI_INT, &request);
            MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
            CHECK(!flag);
            announce("asking");
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        close(own);
        MPI_Barrier(WORLD);
        MPI_File_read_at(file, 0, &flag, 1, MPI_INT, MPI_STATUS_IGNORE);
        CHECK_EQ(flag, value);
        MPI_Barrier(WORLD);
    }
    MPI_File_close(&file);
}

/* The readers' locks overlap nearly all the time. */
CASE(atomic_readers_do_not_starve_a_writer) {
    enum { COUNT = 4 << 20 };
    int *data = zeroed(COUNT, sizeof(int)), one = 1;
    MPI_File file = new_file(WORLD, "popular");
    MPI_File_set_size(file, COUNT * sizeof(int));
    MPI_File_set_atomicity(file, 1);
    if (rank == 0) usleep(50000), MPI_File_write_at(file, 0, &one, 1, MPI_INT, MPI_STATUS_IGNORE);
    do MPI_File_read_at(file, 0, data, COUNT, MPI_INT, MPI_STATUS_IGNORE);
    while (!data[0]);
    MPI_File_close(&file);
}
