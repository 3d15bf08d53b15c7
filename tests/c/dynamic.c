/* Spawning, and what parents and children can do together. */
#define PROGRAM "./dynamic"
#include "dynamic.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>

static int attribute(int key) {
    int *value, found;
    MPI_Comm_get_attr(WORLD, key, &value, &found);
    CHECK(found);
    return *value;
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
    MPI_Comm both = merged(inter, is_child);
    MPI_Group everyone;
    MPI_Comm_group(both, &everyone);
    MPI_Comm_disconnect(&both);
    MPI_Comm_disconnect(&inter);
    spawn_briefly(3, NULL);
    SUCCEEDS(MPI_Comm_create_from_group(everyone, "again", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &both));
    exercise(both, 2);
    MPI_Comm_disconnect(&both);
}

CHILD(rejoining) { part_and_rejoin(parent, 1); }

CASE(a_group_keeps_its_strangers_known) { part_and_rejoin(spawn(WORLD, 1, WORDS("rejoining"), MPI_INFO_NULL), 0); }
