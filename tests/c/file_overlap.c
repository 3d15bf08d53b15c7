/* System calls on files hold no lock, and those of a nonblocking access overlap with the program.
 * The program stands between Convoy and the C library, and holds a system call up until it has done
 * something else. If Convoy does not let it, the case hangs. */
#include "opening.h"
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

enum { COUNT = 1000 };

/* The next call of the system call with this name runs `hook` first. */
static const char *_Atomic hooked;
static void (*hook)(void);

static void run_hook(const char *name) {
    const char *expected = hooked;
    if (expected && !strcmp(expected, name) && atomic_compare_exchange_strong(&hooked, &expected, NULL)) hook();
}

ssize_t pread(int file, void *into, size_t len, off_t at) { return run_hook("pread"), syscall(SYS_pread64, file, into, len, at); }
ssize_t pwrite(int file, const void *from, size_t len, off_t at) { return run_hook("pwrite"), syscall(SYS_pwrite64, file, from, len, at); }
int fdatasync(int file) { return run_hook("fdatasync"), syscall(SYS_fdatasync, file); }
int ftruncate64(int file, off64_t len) { return run_hook("ftruncate"), syscall(SYS_ftruncate, file, len); }
int fstatfs(int file, struct statfs *into) { return run_hook("fstatfs"), syscall(SYS_fstatfs, file, into); }
int close(int file) { return run_hook("close"), syscall(SYS_close, file); }
int unlink(const char *path) { return run_hook("unlink"), syscall(SYS_unlinkat, AT_FDCWD, path, 0); }

int fcntl(int file, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (command == F_OFD_SETLK) run_hook("lock");
    return syscall(SYS_fcntl, file, command, argument);
}

static sem_t entered, released;

static void wait_for_release(void) {
    sem_post(&entered);
    while (sem_wait(&released)) {}
}

static void hold_up(const char *name) {
    sem_init(&entered, 0, 0), sem_init(&released, 0, 0);
    hook = wait_for_release, hooked = name;
}

/* The request's system call is being held up. Other MPI calls work meanwhile. */
static void check_overlap_and_finish(MPI_Request *request) {
    int flag, count;
    MPI_Status status;
    MPI_Test(request, &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);
    MPI_Barrier(WORLD);
    sem_post(&released);
    MPI_Wait(request, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK_EQ(count, COUNT);
}

enum { EXPLICIT, INDIVIDUAL, SHARED, ATOMIC, STRIDED, KINDS };

CASE(an_independent_access_runs_while_the_program_is_outside_mpi) {
    char name[32];
    MPI_Datatype every_other;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &every_other), MPI_Type_commit(&every_other);
    snprintf(name, sizeof name, "own%d", rank);
    for (int kind = 0; kind < KINDS; kind++) {
        int step = kind == STRIDED ? 2 : 1, *data = ascending(2 * COUNT, kind), *found = zeroed(2 * COUNT, sizeof(int));
        MPI_Datatype type = kind == STRIDED ? every_other : MPI_INT;
        MPI_File file = new_file(MPI_COMM_SELF, name);
        MPI_Request request;
        MPI_File_set_atomicity(file, kind == ATOMIC);
        for (int reading = 0; reading < 2; reading++) {
            MPI_File_set_view(file, 0, MPI_INT, type, "native", MPI_INFO_NULL);
            hold_up(reading ? "pread" : "pwrite");
            if (kind == INDIVIDUAL && reading) MPI_File_iread(file, found, COUNT, type, &request);
            else if (kind == INDIVIDUAL) MPI_File_iwrite(file, data, COUNT, type, &request);
            else if (kind == SHARED && reading) MPI_File_iread_shared(file, found, COUNT, type, &request);
            else if (kind == SHARED) MPI_File_iwrite_shared(file, data, COUNT, type, &request);
            else if (reading) MPI_File_iread_at(file, 0, found, COUNT, type, &request);
            else MPI_File_iwrite_at(file, 0, data, COUNT, type, &request);
            while (sem_wait(&entered)) {}
            check_overlap_and_finish(&request);
        }
        for (int i = 0; i < COUNT; i++) CHECK_EQ(found[i * step], data[i * step]);
        MPI_File_close(&file);
    }
}

/* With aggregation, the ranks' ints interleave and each rank aggregates a block of 4 KiB. */
CASE(a_collective_access_leaves_the_program_free_while_it_waits_for_the_file) {
    int *data = ascending(COUNT, rank * COUNT), flag;
    MPI_Datatype interleaved;
    MPI_Type_create_resized(MPI_INT, 0, size * sizeof(int), &interleaved), MPI_Type_commit(&interleaved);
    for (int aggregating = 0; aggregating < 2; aggregating++) {
        int *found = zeroed(COUNT, sizeof(int));
        MPI_Info hints;
        MPI_Request request;
        MPI_Info_create(&hints), MPI_Info_set(hints, "cb_buffer_size", "4096");
        MPI_Info_set(hints, "collective_buffering", aggregating ? "enable" : "disable");
        MPI_File file = open_file(WORLD, aggregating ? "aggregated" : "direct", NEW, hints);
        MPI_File_set_view(file, rank * sizeof(int), MPI_INT, interleaved, "native", MPI_INFO_NULL);
        for (int reading = 0; reading < 2; reading++) {
            hold_up(reading ? "pread" : "pwrite");
            if (reading) MPI_File_iread_all(file, found, COUNT, MPI_INT, &request);
            else MPI_File_iwrite_at_all(file, 0, data, COUNT, MPI_INT, &request);
            while (sem_trywait(&entered)) MPI_Test(&request, &flag, MPI_STATUS_IGNORE), CHECK(!flag);
            check_overlap_and_finish(&request);
        }
        CHECK_ASCENDING(found, COUNT, rank * COUNT);
        MPI_File_close(&file);
    }
}

static void *call_mpi(void *unused) {
    MPI_Barrier(MPI_COMM_SELF);
    return unused;
}

static void wait_for_another_threads_call(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, call_mpi, NULL));
    pthread_join(thread, NULL);
}

#define IS_UNLOCKED_IN(name, call)                       \
    hook = wait_for_another_threads_call, hooked = name; \
    call;                                                \
    CHECK(hooked == NULL)

THREADED_CASE(another_thread_calls_mpi_during_each_system_call) {
    int value = 7;
    MPI_File file;
    IS_UNLOCKED_IN("fstatfs", file = new_file(WORLD, "file"));
    IS_UNLOCKED_IN("pwrite", MPI_File_write_at(file, 0, &value, 1, MPI_INT, MPI_STATUS_IGNORE));
    IS_UNLOCKED_IN("pread", MPI_File_read_at(file, 0, &value, 1, MPI_INT, MPI_STATUS_IGNORE));
    IS_UNLOCKED_IN("pwrite", MPI_File_write_all(file, &value, 1, MPI_INT, MPI_STATUS_IGNORE));
    IS_UNLOCKED_IN("fdatasync", MPI_File_sync(file));
    IS_UNLOCKED_IN("ftruncate", MPI_File_set_size(file, 100));
    IS_UNLOCKED_IN("lock", MPI_File_set_atomicity(file, 1));
    IS_UNLOCKED_IN("lock", MPI_File_write_at(file, 0, &value, 1, MPI_INT, MPI_STATUS_IGNORE));
    IS_UNLOCKED_IN("close", MPI_File_close(&file));
    IS_UNLOCKED_IN("unlink", MPI_File_delete("file", MPI_INFO_NULL));
}

static void check_main_thread(void) { CHECK_EQ(gettid(), getpid()); }

CASE(a_blocking_access_stays_on_the_callers_thread) {
    int value = 7;
    MPI_File file = new_file(WORLD, "file");
    hook = check_main_thread, hooked = "pwrite";
    MPI_File_write_at(file, 0, &value, 1, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(hooked == NULL);
    MPI_File_close(&file);
}

/* A deadlock is reported after about a second. */
static void outlast_the_deadlock_detector(void) { sleep(4); }

CASE(a_rank_that_waits_for_the_file_system_is_not_deadlocked) {
    int value = 7;
    MPI_Request request;
    MPI_File file = new_file(WORLD, "slow");
    if (rank == 0) {
        hook = outlast_the_deadlock_detector, hooked = "pwrite";
        MPI_File_iwrite_at(file, 0, &value, 1, MPI_INT, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_File_close(&file);
}

/* The data is longer than one job packs, so the access needs the engine again. */
CASE(closing_finishes_an_access_whose_request_was_freed) {
    enum { LONG = 5 << 20 };
    int *data = ascending(2 * LONG, 0), last;
    MPI_Datatype every_other;
    MPI_Request request;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &every_other), MPI_Type_commit(&every_other);
    MPI_File file = new_file(WORLD, "freed");
    MPI_File_iwrite_at(file, 0, data, LONG, every_other, &request);
    MPI_Request_free(&request);
    MPI_File_close(&file);
    CHECK_EQ(pread(open("freed", O_RDONLY), &last, sizeof last, (LONG - 1) * sizeof last), sizeof last);
    CHECK_EQ(last, 2 * (LONG - 1));
}

/* The kernel's locks do not keep the threads of one process apart. */
static MPI_File contended;

static void *write_and_read_whole(void *own) {
    enum { LONG = 1 << 16 };
    int *data = zeroed(2 * LONG, sizeof(int));
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < LONG; i++) data[i] = (int)(long)own + round;
        MPI_File_write_at(contended, 0, data, LONG, MPI_INT, MPI_STATUS_IGNORE);
        MPI_File_read_at(contended, 0, data, LONG, MPI_INT, MPI_STATUS_IGNORE);
        for (int i = 1; i < LONG; i++) CHECK_EQ(data[i], data[0]);
    }
    return NULL;
}

THREADED_CASE(atomic_accesses_of_two_threads_do_not_mix) {
    MPI_Datatype run, spaced;
    pthread_t thread;
    MPI_Type_contiguous(256, MPI_INT, &run), MPI_Type_create_resized(run, 0, 16384, &spaced), MPI_Type_commit(&spaced);
    contended = new_file(WORLD, "contended");
    MPI_File_set_view(contended, 0, MPI_INT, spaced, "native", MPI_INFO_NULL);
    MPI_File_set_atomicity(contended, 1);
    CHECK(!pthread_create(&thread, NULL, write_and_read_whole, (void *)(1000L * rank + 500)));
    write_and_read_whole((void *)(1000L * rank));
    pthread_join(thread, NULL);
    MPI_File_close(&contended);
}
