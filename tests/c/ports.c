/* Jobs that meet through ports, published names and sockets. */
#define PROGRAM "./ports"
#include "dynamic.h"

#include <arpa/inet.h>
#include <fcntl.h>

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
