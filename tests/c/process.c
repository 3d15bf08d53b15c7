/* The program's process stays the program's, and can always end its job. */
#include "check.h"

#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/time.h>

enum { LONG = 1 << 20 };

/* Messages, collectives, a window and a file, with no arithmetic on floats. */
static void use_everything(void) {
    char *out = zeroed(LONG, 1), *in = zeroed(LONG, 1), *base;
    for (int bytes = 1; bytes <= LONG; bytes *= 4)
        for (int round = 0; round < 40; round++) {
            MPI_Sendrecv(out, bytes, MPI_BYTE, (rank + 1) % size, 0, in, bytes, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
            if (round % 8 == 0) MPI_Allreduce(out, in, bytes, MPI_BYTE, MPI_BOR, WORLD);
        }
    CHECK(MPI_Wtime() > 0 && MPI_Wtick() > 0);
    MPI_Win window;
    MPI_Win_allocate(64, 1, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, 64, MPI_BYTE, (rank + 1) % size, 0, 64, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    MPI_File file;
    SUCCEEDS(MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    SUCCEEDS(MPI_File_write_at_all(file, rank * 64, out, 64, MPI_BYTE, MPI_STATUS_IGNORE));
    SUCCEEDS(MPI_File_close(&file));
}

struct state {
    sighandler_t handlers[32];
    sigset_t blocked;
    cpu_set_t cpus;
    int raised, trapped, rounding;
};

static void take(struct state *state) {
    memset(state, 0, sizeof *state);
    for (int number = 1; number < LENGTH(state->handlers); number++) {
        struct sigaction action;
        CHECK(!sigaction(number, NULL, &action));
        state->handlers[number] = action.sa_handler;
    }
    CHECK(!pthread_sigmask(SIG_BLOCK, NULL, &state->blocked));
    CHECK(!sched_getaffinity(0, sizeof state->cpus, &state->cpus));
    state->raised = fetestexcept(FE_ALL_EXCEPT), state->trapped = fegetexcept(), state->rounding = fegetround();
}

BARE_CASE(flags_signals_and_affinity_stay) {
    struct state before, after;
    fesetround(FE_UPWARD);
    feclearexcept(FE_ALL_EXCEPT);
    /* Some processors cannot trap, and there the flags tell. */
    feenableexcept(FE_ALL_EXCEPT);
    take(&before);
    errno = EDOM;
    start(MPI_THREAD_SINGLE);
    CHECK_EQ(errno, EDOM);
    use_everything();
    errno = EDOM;
    SUCCEEDS(MPI_Finalize());
    CHECK_EQ(errno, EDOM);
    take(&after);
    CHECK_EQ(after.raised, 0);
    CHECK(!memcmp(&before, &after, sizeof before));
}

static void check_standard_streams_are_closed(void) {
    for (int number = 0; number < 3; number++)
        if (fcntl(number, F_GETFD) != -1) _exit(90 + number);
}

/* With an argument they are closed only once MPI runs. */
BARE_CASE(closed_standard_streams_stay_closed) {
    int output = dup(STDOUT_FILENO);
    if (arguments[0]) start(MPI_THREAD_SINGLE);
    for (int number = 0; number < 3; number++) close(number);
    if (!arguments[0]) start(MPI_THREAD_SINGLE);
    check_standard_streams_are_closed();
    MPI_File file;
    char port[MPI_MAX_PORT_NAME];
    SUCCEEDS(MPI_File_open(WORLD, "open", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    SUCCEEDS(MPI_Open_port(MPI_INFO_NULL, port));
    use_everything();
    check_standard_streams_are_closed();
    SUCCEEDS(MPI_File_close(&file));
    SUCCEEDS(MPI_Finalize());
    dup2(output, STDOUT_FILENO);
}

/* The arguments are how the program sets up stdout, and what a line and a half then writes. */
BARE_CASE(buffering_is_by_line_unless_chosen) {
    static char room[4096];
    const char *choice = arguments[0];
    int output = dup(STDOUT_FILENO);
    if (!strcmp(choice, "none")) setvbuf(stdout, NULL, _IONBF, 0);
    if (!strcmp(choice, "full")) setvbuf(stdout, NULL, _IOFBF, 0);
    if (!strcmp(choice, "own")) setvbuf(stdout, room, _IOFBF, sizeof room);
    if (!strcmp(choice, "file")) CHECK(freopen("log", "w", stdout));
    if (!strcmp(choice, "own") || !strcmp(choice, "printed")) printf("%s", rank ? "" : "pass"), fflush(stdout);
    start(MPI_THREAD_SINGLE);
    struct stat log;
    dup2(open("log", O_CREAT | O_WRONLY | O_TRUNC, 0600), STDOUT_FILENO);
    printf("%d\nhalf", size);
    CHECK(!fstat(STDOUT_FILENO, &log));
    CHECK_EQ(log.st_size, atoi(arguments[1]));
    fflush(stdout), dup2(output, STDOUT_FILENO);
    SUCCEEDS(MPI_Finalize());
}

static MPI_Comm duplicate;

static void give_up(int signal) {
    int own, all, running;
    MPI_Initialized(&running);
    MPI_Comm_rank(duplicate, &own);
    MPI_Comm_size(WORLD, &all);
    MPI_Abort(WORLD, running && own == rank && all == size && MPI_Wtime() > 0 ? 7 : 8);
}

static void *watch(void *unused) {
    usleep(50000);
    give_up(0);
    return NULL;
}

/* The arguments are what calls MPI_Abort, and whether MPI has a lock. */
BARE_CASE(abort_while_mpi_is_busy) {
    pthread_t watchdog;
    start(!strcmp(arguments[1], "multiple") ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED);
    MPI_Comm_dup(WORLD, &duplicate);
    signal(SIGALRM, give_up), signal(SIGSEGV, give_up);
    if (rank == 0 && !strcmp(arguments[0], "fault")) MPI_Send((void *)4096, 100, MPI_INT, 1, 0, WORLD);
    if (rank == 0 && !strcmp(arguments[0], "timer")) ualarm(50000, 0);
    if (rank == 0 && !strcmp(arguments[0], "thread")) CHECK(!pthread_create(&watchdog, NULL, watch, NULL));
    /* Making communicators keeps MPI in the allocator too. */
    for (MPI_Comm brief;; MPI_Comm_free(&brief)) MPI_Comm_dup(MPI_COMM_SELF, &brief);
}

static void send_again(int signal) {
    MPI_Send(&signal, 1, MPI_INT, 1, 0, WORLD);
    puts("went on");
    exit(0);
}

/* No program may send from within a send, so this is a sure way to make Convoy panic. */
CASE(a_send_interrupts_a_send) {
    return_errors();
    signal(SIGSEGV, send_again);
    if (rank == 0) MPI_Send((void *)4096, 100, MPI_INT, 1, 0, WORLD);
    MPI_Barrier(WORLD);
}

/* The kernel treats a program that is execute-only in this way. */
BARE_CASE(a_shared_window_needs_no_tracing) {
    int *own, *first, unit;
    MPI_Aint bytes;
    MPI_Win window;
    CHECK(!prctl(PR_SET_DUMPABLE, 0));
    start(MPI_THREAD_SINGLE);
    MPI_Win_allocate_shared(LONG * sizeof *own, sizeof *own, MPI_INFO_NULL, WORLD, &own, &window);
    MPI_Win_shared_query(window, 0, &bytes, &unit, &first);
    own[LONG - 1] = rank + 1;
    MPI_Win_fence(0, window);
    for (int other = 0; other < size; other++) CHECK_EQ(first[(other + 1) * LONG - 1], other + 1);
    MPI_Win_free(&window);
    SUCCEEDS(MPI_Finalize());
}

CASE(neighbours_talk) {
    int got;
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &got, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(got, (rank + size - 1) % size);
}

CASE(send_buffers_are_only_read) {
    int *data = mmap(NULL, size * sizeof(int) * LONG, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int *into = zeroed(size * LONG, sizeof(int));
    CHECK(data != MAP_FAILED);
    for (int count = 1; count <= LONG; count *= 32) {
        MPI_Bcast(rank == 0 ? data : into, count, MPI_INT, 0, WORLD);
        MPI_Reduce(data, into, count, MPI_INT, MPI_SUM, size - 1, WORLD);
        MPI_Allreduce(data, into, count, MPI_INT, MPI_SUM, WORLD);
        MPI_Reduce_scatter_block(data, into, count, MPI_INT, MPI_SUM, WORLD);
        MPI_Scan(data, into, count, MPI_INT, MPI_SUM, WORLD);
        MPI_Exscan(data, into, count, MPI_INT, MPI_SUM, WORLD);
        MPI_Gather(data, count, MPI_INT, into, count, MPI_INT, 0, WORLD);
        MPI_Scatter(data, count, MPI_INT, into, count, MPI_INT, 0, WORLD);
        MPI_Allgather(data, count, MPI_INT, into, count, MPI_INT, WORLD);
        MPI_Alltoall(data, count, MPI_INT, into, count, MPI_INT, WORLD);
        CHECK_EQ(into[size * count - 1], 0);
    }
}
