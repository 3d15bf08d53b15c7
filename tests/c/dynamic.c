/* Dynamic processes. A spawned copy of this program runs the case that its parent names, silently. */
#include "check.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>

#define SELF MPI_COMM_SELF
#define PROGRAM "./dynamic"
#define WORDS(...) ((char *[]){__VA_ARGS__, NULL})

static MPI_Comm parent;

#define CHILD(name)                        \
    static void name##_body(void);         \
    BARE_CASE(name) {                      \
        start(MPI_THREAD_SINGLE);          \
        MPI_Comm_get_parent(&parent);      \
        CHECK(parent != MPI_COMM_NULL);    \
        name##_body();                     \
        SUCCEEDS(MPI_Finalize());          \
        exit(0);                           \
    }                                      \
    static void name##_body(void)

/* Keys and values in turn. */
static MPI_Info info_of(char **words) {
    MPI_Info info;
    MPI_Info_create(&info);
    for (; *words; words += 2) MPI_Info_set(info, words[0], words[1]);
    return info;
}

static MPI_Comm spawn(MPI_Comm comm, int ranks, char **words, MPI_Info info) {
    MPI_Comm children;
    SUCCEEDS(MPI_Comm_spawn(PROGRAM, words, ranks, info, 0, comm, &children, MPI_ERRCODES_IGNORE));
    return children;
}

static int attribute(int key) {
    int *value, found;
    MPI_Comm_get_attr(WORLD, key, &value, &found);
    CHECK(found);
    return *value;
}

static int remote_size(MPI_Comm inter) {
    int count;
    MPI_Comm_remote_size(inter, &count);
    return count;
}

static int receive(MPI_Comm comm, int from) {
    int value;
    MPI_Recv(&value, 1, MPI_INT, from, 0, comm, MPI_STATUS_IGNORE);
    return value;
}

static void send_to(MPI_Comm comm, int to, int value) { MPI_Send(&value, 1, MPI_INT, to, 0, comm); }

/* Long and short messages between all pairs, a reduction, a window and a file. */
static void exercise(MPI_Comm comm, int expected_size) {
    enum { LONG = 100000 };
    int me, all, sum = 0;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &all);
    CHECK_EQ(all, expected_size);
    int *out = ascending(LONG, me), *in = zeroed(LONG, sizeof(int));
    for (int step = 0; step < all; step++) {
        int from = (me + all - step) % all;
        MPI_Sendrecv(out, LONG, MPI_INT, (me + step) % all, 0, in, LONG, MPI_INT, from, 0, comm, MPI_STATUS_IGNORE);
        CHECK_ASCENDING(in, LONG, from);
    }
    MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(sum, all * (all - 1) / 2);

    MPI_Win win;
    int *cell;
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, comm, &cell, &win);
    MPI_Win_fence(0, win);
    MPI_Put(&me, 1, MPI_INT, (me + 1) % all, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK_EQ(*cell, (me + all - 1) % all);
    MPI_Win_free(&win);

    MPI_File file;
    char name[32];
    sprintf(name, "shared-%d", getpid());
    MPI_Bcast(name, sizeof name, MPI_CHAR, 0, comm);
    SUCCEEDS(MPI_File_open(comm, name, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    SUCCEEDS(MPI_File_write_ordered(file, &me, 1, MPI_INT, MPI_STATUS_IGNORE));
    MPI_File_sync(file);
    MPI_Barrier(comm);
    SUCCEEDS(MPI_File_read_at_all(file, 0, in, all, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_ASCENDING(in, all, 0);
    MPI_File_close(&file);
    free(in), free(out);
}

static MPI_Comm merged(MPI_Comm inter, int high) {
    MPI_Comm both;
    SUCCEEDS(MPI_Intercomm_merge(inter, high, &both));
    return both;
}

/* Uses the two groups as one and in parts, and disconnects. */
static void work_together(MPI_Comm *inter, int high) {
    int ours, me, all;
    MPI_Comm_size(*inter, &ours);
    MPI_Comm both = merged(*inter, high), half, host;
    exercise(both, all = ours + remote_size(*inter));
    MPI_Comm_rank(both, &me);
    MPI_Comm_split(both, me % 2, -me, &half);
    exercise(half, (all + 1 - me % 2) / 2);

    MPI_Win win;
    int *shared;
    MPI_Comm_split_type(both, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    SUCCEEDS(MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, host, &shared, &win));
    MPI_Win_free(&win);
    MPI_Comm *comms[] = {&host, &half, &both, inter};
    for (int i = 0; i < LENGTH(comms); i++) {
        SUCCEEDS(MPI_Comm_disconnect(comms[i]));
        CHECK(*comms[i] == MPI_COMM_NULL);
    }
}

CHILD(collaborator) {
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Comm_get_name(parent, name, &length);
    CHECK(!strcmp(name, "MPI_COMM_PARENT"));
    work_together(&parent, 1);
    MPI_Comm_get_parent(&parent);
    CHECK(parent == MPI_COMM_NULL);
}

/* Arguments are info keys and values. */
CASE(parents_and_children_share_everything) {
    MPI_Comm children;
    int codes[3] = {-1, -1, -1}, root = size - 1, is_root = rank == root;
    MPI_Comm_get_parent(&children);
    CHECK(children == MPI_COMM_NULL);
    SUCCEEDS(MPI_Comm_spawn(is_root ? PROGRAM : NULL, WORDS("collaborator"), is_root ? 3 : -1, info_of(arguments), root,
                            WORLD, &children, codes));
    CHECK(!codes[0] && !codes[1] && !codes[2]);
    CHECK_EQ(remote_size(children), 3);
    work_together(&children, 0);
}

CHILD(reporter) {
    char line[999] = "", host[MPI_MAX_PROCESSOR_NAME];
    int length;
    MPI_Get_processor_name(host, &length);
    FILE *out = fmemopen(line, sizeof line, "w");
    fprintf(out, "%d/%d app %d", rank, size, attribute(MPI_APPNUM));
    for (char **word = arguments; *word; word++) {
        if (!strcmp(*word, "-host")) fprintf(out, " on %s", host);
        else if (!strcmp(*word, "-folder")) fprintf(out, " in %s", basename(get_current_dir_name()));
        else if (!strcmp(*word, "-universe")) fprintf(out, " of %d", attribute(MPI_UNIVERSE_SIZE));
        else fprintf(out, " [%s]", **word == '$' ? getenv(*word + 1) : *word);
    }
    fclose(out);
    MPI_Send(line, sizeof line, MPI_CHAR, 0, 0, parent);
    MPI_Comm_disconnect(&parent);
}

static void print_reports(MPI_Comm children) {
    char line[999];
    for (int child = 0; !rank && child < remote_size(children); child++) {
        MPI_Recv(line, sizeof line, MPI_CHAR, child, 0, children, MPI_STATUS_IGNORE);
        puts(line);
    }
    MPI_Comm_disconnect(&children);
}

CASE(several_programs) {
    MPI_Comm children;
    MPI_Info infos[] = {MPI_INFO_NULL, info_of(WORDS("wdir", "inner", "path", "nowhere:.", "env", "A=1\nB=2 3")),
                        info_of(WORDS("appnum", "7", "unknown", "key"))};
    char **argvs[] = {WORDS("reporter", ":", "", "a b", "$GIVEN"), WORDS("reporter", "-folder", "$B"),
                      WORDS("reporter", "-universe")};
    SUCCEEDS(MPI_Comm_spawn_multiple(3, WORDS(PROGRAM, "dynamic", PROGRAM), argvs, (int[]){1, 2, 1}, infos, 0, WORLD,
                                     &children, MPI_ERRCODES_IGNORE));
    print_reports(children);
}

/* The arguments are maxprocs, and info keys and values. */
CASE(placed) {
    MPI_Comm children;
    int asked = atoi(arguments[0]), *codes = ascending(asked, 1000);
    MPI_Comm_spawn(PROGRAM, WORDS("reporter", "-host"), asked, info_of(arguments + 1), 0, WORLD, &children, codes);
    for (int i = 0; i < asked; i++) CHECK_EQ(codes[i], i < remote_size(children) ? MPI_SUCCESS : MPI_ERR_SPAWN);
    print_reports(children);
}

static void spawn_fails(char *command, MPI_Info info, const char *words) {
    MPI_Comm children = WORLD;
    int codes[2] = {0, 0};
    FAILS(MPI_Comm_spawn(command, MPI_ARGV_NULL, 2, info, 0, WORLD, &children, codes), MPI_ERR_SPAWN, words);
    CHECK(children == MPI_COMM_NULL && codes[0] == MPI_ERR_SPAWN && codes[1] == MPI_ERR_SPAWN);
}

CASE(a_failed_spawn_is_an_error_on_every_rank_and_the_job_goes_on) {
    MPI_Comm children;
    return_errors();
    spawn_fails("./missing", MPI_INFO_NULL, "cannot run ./missing");
    spawn_fails("true", MPI_INFO_NULL, "without calling MPI_Init");
    spawn_fails("false", MPI_INFO_NULL, "exited with status 1");
    spawn_fails(PROGRAM, info_of(WORDS("wdir", "nowhere")), "cannot enter");
    spawn_fails(PROGRAM, info_of(WORDS("soft", "1:x")), "the info key soft");
    spawn_fails(PROGRAM, info_of(WORDS("soft", "3:9")), "from 1 to 2");
    FAILS(MPI_Comm_spawn(PROGRAM, NULL, 0, MPI_INFO_NULL, 0, WORLD, &children, NULL), MPI_ERR_ARG, "maxprocs");
    FAILS(MPI_Comm_spawn(PROGRAM, NULL, 1, MPI_INFO_NULL, size, WORLD, &children, NULL), MPI_ERR_ROOT, "no rank");
    children = WORLD;
    FAILS(MPI_Comm_disconnect(&children), MPI_ERR_COMM, "predefined");
    children = spawn(WORLD, 1, WORDS("collaborator"), MPI_INFO_NULL);
    work_together(&children, 0);
}

/* The first child joins its parent, and the two then meet a second child, whom only the parent knows. */
static void meet_through(MPI_Comm local, MPI_Comm bridge, int leader, int high, int everyone) {
    MPI_Comm inter;
    SUCCEEDS(MPI_Intercomm_create(local, 0, bridge, leader, 5, &inter));
    exercise(merged(inter, high), everyone);
}

CHILD(elder) { meet_through(merged(parent, 1), MPI_COMM_NULL, 0, 0, remote_size(parent) + 4); }
CHILD(younger) { meet_through(WORLD, merged(parent, 1), 0, 1, receive(parent, 0)); }

CASE(jobs_that_never_met_are_introduced_by_intercomm_create) {
    MPI_Comm family = merged(spawn(WORLD, 2, WORDS("elder"), MPI_INFO_NULL), 0), bridge = MPI_COMM_NULL;
    if (!rank) {
        MPI_Comm second = spawn(SELF, 2, WORDS("younger"), MPI_INFO_NULL);
        for (int child = 0; child < 2; child++) send_to(second, child, size + 4);
        bridge = merged(second, 0);
    }
    meet_through(family, bridge, 1, 0, size + 4);
}

static void unite_groups(MPI_Comm inter, int is_parent) {
    MPI_Group groups[2], both;
    MPI_Comm comm;
    int count;
    MPI_Comm_group(inter, &groups[!is_parent]);
    MPI_Comm_remote_group(inter, &groups[is_parent]);
    MPI_Group_union(groups[0], groups[1], &both);
    MPI_Group_size(both, &count);
    SUCCEEDS(MPI_Comm_create_from_group(both, "family", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm));
    exercise(comm, count);
}

CHILD(grouper) { unite_groups(parent, 0); }
CASE(groups_of_two_jobs_make_a_communicator) { unite_groups(spawn(WORLD, 2, WORDS("grouper"), MPI_INFO_NULL), 1); }

static int open_descriptors(void) {
    int count = 0;
    for (int file = 0; file < 1024; file++) count += fcntl(file, F_GETFD) >= 0;
    return count;
}

CHILD(doubler) {
    int value = receive(parent, 0);
    if (value > 100) {
        MPI_Comm helper = spawn(SELF, 1, WORDS("doubler"), MPI_INFO_NULL);
        send_to(helper, 0, value - 100);
        value = receive(helper, 0) / 2 + 100;
        MPI_Comm_disconnect(&helper);
    }
    send_to(parent, 0, 2 * value);
    MPI_Comm_disconnect(&parent);
}

static void *delegate(void *task) {
    MPI_Comm *comm = task;
    MPI_Comm child = spawn(*comm, 1, WORDS("doubler"), MPI_INFO_NULL);
    send_to(child, 0, 221);
    CHECK_EQ(receive(child, 0), 442);
    MPI_Comm_disconnect(&child);
    return NULL;
}

CASE(children_come_and_go_and_leave_no_descriptor) {
    MPI_Comm self = SELF;
    delegate(&self);
    int before = open_descriptors();
    for (int round = 0; round < 4; round++) delegate(&self);
    CHECK_EQ(open_descriptors(), before);
}

THREADED_CASE(threads_spawn_at_once) {
    pthread_t threads[3];
    MPI_Comm comms[3];
    for (int i = 0; i < 3; i++) MPI_Comm_dup(SELF, &comms[i]);
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, delegate, &comms[i]);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

CHILD(buffering) {
    enum { LONG = 1 << 20 };
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    MPI_Bsend(ascending(LONG, 3), LONG, MPI_INT, 0, 0, parent);
}

CASE(a_child_that_finalizes_first_loses_no_message_and_is_no_deadlock) {
    enum { LONG = 1 << 20 };
    int *values = zeroed(LONG, sizeof(int));
    MPI_Comm child = spawn(SELF, 1, WORDS("buffering"), MPI_INFO_NULL);
    usleep(1500000);
    MPI_Recv(values, LONG, MPI_INT, 0, 0, child, MPI_STATUS_IGNORE);
    CHECK_ASCENDING(values, LONG, 3);
}

static void await_file(const char *name) {
    while (access(name, F_OK)) usleep(2000);
}

/* Does as its argument says. */
CHILD(fated) {
    if (!strcmp(*arguments, "abort")) MPI_Abort(WORLD, 42);
    if (!strcmp(*arguments, "crash")) raise(SIGKILL);
    if (!strcmp(*arguments, "wait")) {
        fclose(fopen("waiting", "w"));
        receive(parent, 0);
    }
    MPI_Comm_disconnect(&parent);
    await_file("parent-has-ended");
    MPI_Finalize();
    puts("outlived");
    exit(5);
}

static void note_end(void) { fclose(fopen("parent-has-ended", "w")); }

CASE(fate) {
    MPI_Comm child = spawn(WORLD, 1, WORDS("fated", *arguments), MPI_INFO_NULL);
    if (arguments[1]) MPI_Abort(WORLD, 17);
    if (strcmp(*arguments, "outlive")) receive(child, 0);
    MPI_Comm_disconnect(&child);
    atexit(note_end);
}

enum { LOAD = 100000 };

/* With an argument, it only frees the communicator. */
CHILD(brief) {
    int *values = zeroed(LOAD, sizeof(int));
    MPI_Bcast(values, LOAD, MPI_INT, 0, parent);
    CHECK_ASCENDING(values, LOAD, 5);
    (*arguments ? MPI_Comm_free : MPI_Comm_disconnect)(&parent);
}

static void spawn_briefly(int times, char *only_free) {
    int *values = ascending(LOAD, 5);
    while (times--) {
        MPI_Comm child = spawn(SELF, 1, WORDS("brief", only_free), MPI_INFO_NULL);
        MPI_Bcast(values, LOAD, MPI_INT, MPI_ROOT, child);
        (only_free ? MPI_Comm_free : MPI_Comm_disconnect)(&child);
    }
    free(values);
}

/* A stranger that is remembered takes 1 KiB. Those that only free linger until they have gone. */
CASE(children_that_have_gone_leave_no_memory) {
    enum { TIMES = 100 };
    spawn_briefly(20, *arguments);
    long before = mallinfo2().uordblks;
    spawn_briefly(TIMES, *arguments);
    long each = ((long)mallinfo2().uordblks - before) / TIMES;
    if (each > (*arguments ? 512 : 64)) FAIL("each spawn has left %ld bytes", each);
}

CASE(spawning_until_told_to_stop) {
    fclose(fopen("started", "w"));
    while (access("stop", F_OK)) spawn_briefly(1, NULL);
}

/* Parts from the other job, meets others, and joins it again by a group that it has kept. */
static void part_and_rejoin(MPI_Comm inter, int is_child) {
    MPI_Comm merged;
    MPI_Group everyone;
    MPI_Intercomm_merge(inter, is_child, &merged);
    MPI_Comm_group(merged, &everyone);
    MPI_Comm_disconnect(&merged);
    MPI_Comm_disconnect(&inter);
    spawn_briefly(3, NULL);
    SUCCEEDS(MPI_Comm_create_from_group(everyone, "again", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &merged));
    exercise(merged, 2);
    MPI_Comm_disconnect(&merged);
}

CHILD(rejoining) { part_and_rejoin(parent, 1); }

CASE(a_group_keeps_its_strangers_known) { part_and_rejoin(spawn(WORLD, 1, WORDS("rejoining"), MPI_INFO_NULL), 0); }

static void fail_as_told(void) {
    if (!strcmp(*arguments, "abort")) MPI_Abort(WORLD, 3);
    if (!strcmp(*arguments, "crash")) raise(SIGKILL);
    exit(3);
}

/* Returns once the process has been ended, and its launcher has had time to end any other. */
static void outlast(int process) {
    while (!kill(process, 0)) usleep(2000);
    usleep(300000);
}

/* Gives the parents its process id, and disconnects. */
static void take_leave(void) {
    int process = getpid();
    if (!rank) MPI_Send(&process, 1, MPI_INT, 0, 0, parent);
    MPI_Comm_disconnect(&parent);
}

static int dismiss(MPI_Comm child) {
    int process;
    MPI_Recv(&process, 1, MPI_INT, 0, 0, child, MPI_STATUS_IGNORE);
    MPI_Comm_disconnect(&child);
    return process;
}

CHILD(failing) {
    if (arguments[1] && !strcmp(arguments[1], "at-once")) fail_as_told();
    take_leave();
    if (rank == size - 1) fail_as_told();
    pause();
}

CHILD(loyal) { receive(parent, 0); }

/* It ends with the child that it stays connected to. */
CHILD(fostering) {
    take_leave();
    receive(spawn(WORLD, 1, WORDS("failing", *arguments, "at-once"), MPI_INFO_NULL), 0);
}

CASE(disconnected_children_fail_alone) {
    int nothing = 0;
    MPI_Comm loyal = spawn(WORLD, 1, WORDS("loyal"), MPI_INFO_NULL);
    outlast(dismiss(spawn(WORLD, 2, WORDS("failing", *arguments), MPI_INFO_NULL)));
    outlast(dismiss(spawn(WORLD, 1, WORDS("fostering", *arguments), MPI_INFO_NULL)));
    MPI_Send(&nothing, 1, MPI_INT, 0, 0, loyal);
}

CHILD(orphaned) {
    int process = receive(parent, 0);
    MPI_Comm_disconnect(&parent);
    outlast(process);
    puts("outlived");
}

CASE(a_disconnected_parent_fails_alone) {
    int process = getpid();
    spawn(WORLD, 1, WORDS("loyal"), MPI_INFO_NULL);
    MPI_Comm child = spawn(WORLD, 1, WORDS("orphaned"), MPI_INFO_NULL);
    MPI_Send(&process, 1, MPI_INT, 0, 0, child);
    MPI_Comm_disconnect(&child);
    fail_as_told();
}

CHILD(duplicating) {
    MPI_Comm duplicate;
    MPI_Comm_dup(parent, &duplicate);
    MPI_Comm_disconnect(&parent);
    fail_as_told();
}

CASE(a_duplicate_keeps_jobs_connected) {
    MPI_Comm child = spawn(WORLD, 1, WORDS("duplicating", *arguments), MPI_INFO_NULL), duplicate;
    MPI_Comm_dup(child, &duplicate);
    MPI_Comm_disconnect(&child);
    pause();
}

/* The argument is the number of clients. */
CASE(server) {
    char port[MPI_MAX_PORT_NAME];
    if (!rank) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name("a service/../with any name", MPI_INFO_NULL, port);
    }
    for (int client = 0; client < 2 * atoi(*arguments); client++) {
        MPI_Comm inter;
        MPI_Comm_accept(rank ? NULL : port, MPI_INFO_NULL, 0, WORLD, &inter);
        work_together(&inter, 0);
    }
    if (!rank) {
        MPI_Unpublish_name("a service/../with any name", MPI_INFO_NULL, port);
        MPI_Close_port(port);
    }
}

/* It comes twice. With an argument, it then dies, which a disconnected server must not feel. */
CASE(client) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm_set_errhandler(SELF, MPI_ERRORS_RETURN);
    while (MPI_Lookup_name("a service/../with any name", MPI_INFO_NULL, port)) usleep(10000);
    FAILS(MPI_Lookup_name("a service/../with any name", info_of(WORDS("range", "nspace")), port), MPI_ERR_NAME, "this job");
    MPI_Barrier(WORLD);
    for (int visit = 0; visit < 2; visit++) {
        MPI_Comm inter;
        MPI_Comm_connect(port, MPI_INFO_NULL, size - 1, WORLD, &inter);
        work_together(&inter, 1);
    }
    if (*arguments) _exit(0);
}

static void connect_fails(const char *port, MPI_Info info, const char *words) {
    MPI_Comm inter = WORLD;
    FAILS(MPI_Comm_connect(port, info, 0, WORLD, &inter), MPI_ERR_PORT, words);
    CHECK(inter == MPI_COMM_NULL);
}

CASE(a_wrong_stale_or_unattended_port_is_an_error) {
    char port[MPI_MAX_PORT_NAME], mangled[MPI_MAX_PORT_NAME];
    MPI_Comm inter;
    MPI_Info brief = info_of(WORDS("timeout", "0.2"));
    return_errors();
    MPI_Open_port(MPI_INFO_NULL, port);
    strcpy(mangled, port);
    mangled[9] = mangled[9] == '0' ? '1' : '0';
    connect_fails("no port", MPI_INFO_NULL, "not one that MPI_Open_port gave");
    connect_fails(mangled, MPI_INFO_NULL, "not one that MPI_Open_port gave");
    connect_fails(port, brief, "did not call MPI_Comm_accept in 0.2 s");
    /* The caller that gave up is passed over. */
    FAILS(MPI_Comm_accept(port, brief, 0, WORLD, &inter), MPI_ERR_PORT, "no process connected");
    FAILS(MPI_Comm_accept(mangled, brief, 0, WORLD, &inter), MPI_ERR_PORT, "no open port");
    SUCCEEDS(MPI_Close_port(port));
    connect_fails(port, brief, "");
    FAILS(MPI_Close_port(port), MPI_ERR_PORT, "no open port");
}

/* With one TCP port to choose from, the second MPI port takes the first one's. */
CASE(a_stale_name_does_not_open_the_port_that_took_its_address) {
    char stale[MPI_MAX_PORT_NAME], fresh[MPI_MAX_PORT_NAME];
    MPI_Comm inter;
    return_errors();
    if (!rank) {
        MPI_Open_port(MPI_INFO_NULL, stale);
        MPI_Close_port(stale);
        MPI_Open_port(MPI_INFO_NULL, fresh);
        CHECK(!strcmp(strchr(stale, '@'), strchr(fresh, '@')));
    }
    MPI_Bcast(stale, sizeof stale, MPI_CHAR, 0, WORLD);
    MPI_Bcast(fresh, sizeof fresh, MPI_CHAR, 0, WORLD);
    if (rank) FAILS(MPI_Comm_connect(stale, MPI_INFO_NULL, 0, SELF, &inter), MPI_ERR_PORT, "another port");
    SUCCEEDS((rank ? MPI_Comm_connect : MPI_Comm_accept)(fresh, MPI_INFO_NULL, 0, SELF, &inter));
    work_together(&inter, rank);
}

CHILD(seeker) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Lookup_name("family", info_of(WORDS("range", "nspace")), port);
    CHECK(!strcmp(port, "a port"));
    MPI_Comm_disconnect(&parent);
}

CASE(names_reach_the_whole_family_until_they_are_withdrawn) {
    char port[MPI_MAX_PORT_NAME];
    return_errors();
    if (rank == size - 1) SUCCEEDS(MPI_Publish_name("family", MPI_INFO_NULL, "a port"));
    MPI_Barrier(WORLD);
    FAILS(MPI_Publish_name("family", MPI_INFO_NULL, "another"), MPI_ERR_SERVICE, "already");
    FAILS(MPI_Unpublish_name("family", MPI_INFO_NULL, "another"), MPI_ERR_SERVICE, "not published");
    MPI_Comm child = spawn(WORLD, 1, WORDS("seeker"), MPI_INFO_NULL);
    MPI_Comm_disconnect(&child);
    if (!rank) SUCCEEDS(MPI_Unpublish_name("family", MPI_INFO_NULL, "a port"));
    MPI_Barrier(WORLD);
    FAILS(MPI_Lookup_name("family", MPI_INFO_NULL, port), MPI_ERR_NAME, "no running job");
}

/* It fails if an earlier run's name is still seen. With an argument, it dies with the name published. */
CASE(publish_and_leave) {
    char port[MPI_MAX_PORT_NAME];
    return_errors();
    FAILS(MPI_Lookup_name("left", MPI_INFO_NULL, port), MPI_ERR_NAME, "no running job");
    SUCCEEDS(MPI_Publish_name("left", MPI_INFO_NULL, "a port"));
    if (*arguments) _exit(0);
}

/* Two jobs of one rank. The first is given "listen", and leaves its TCP port in a file. */
CASE(joining) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int end = socket(AF_INET, SOCK_STREAM, 0), listens = *arguments != NULL;
    MPI_Comm inter;
    if (listens) {
        CHECK(!bind(end, (void *)&address, length) && !listen(end, 1) && !getsockname(end, (void *)&address, &length));
        FILE *file = fopen("draft", "w");
        CHECK(fwrite(&address, length, 1, file) && !fclose(file) && !rename("draft", "address"));
        end = accept(end, NULL, NULL);
    } else {
        await_file("address");
        CHECK(fread(&address, length, 1, fopen("address", "r")) && !connect(end, (void *)&address, length));
    }
    SUCCEEDS(MPI_Comm_join(end, &inter));
    char byte;
    CHECK(write(end, "x", 1) == 1 && read(end, &byte, 1) == 1 && byte == 'x');
    work_together(&inter, listens);
    return_errors();
    FAILS(MPI_Comm_join(open("/dev/null", O_RDWR), &inter), MPI_ERR_ARG, "non-socket");
}
