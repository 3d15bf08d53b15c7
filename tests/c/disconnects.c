/* Which jobs end together: those that are connected, and no others. */
#define PROGRAM "./disconnects"
#include "dynamic.h"

#include <signal.h>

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
    if (!rank) send_to(parent, 0, getpid());
    MPI_Comm_disconnect(&parent);
}

static int dismiss(MPI_Comm child) {
    int process = receive(child, 0);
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
    MPI_Comm loyal = spawn(WORLD, 1, WORDS("loyal"), MPI_INFO_NULL);
    outlast(dismiss(spawn(WORLD, 2, WORDS("failing", *arguments), MPI_INFO_NULL)));
    outlast(dismiss(spawn(WORLD, 1, WORDS("fostering", *arguments), MPI_INFO_NULL)));
    send_to(loyal, 0, 0);
}

CHILD(orphaned) {
    int process = receive(parent, 0);
    MPI_Comm_disconnect(&parent);
    outlast(process);
    puts("outlived");
}

CASE(a_disconnected_parent_fails_alone) {
    spawn(WORLD, 1, WORDS("loyal"), MPI_INFO_NULL);
    MPI_Comm child = spawn(WORLD, 1, WORDS("orphaned"), MPI_INFO_NULL);
    send_to(child, 0, getpid());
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
