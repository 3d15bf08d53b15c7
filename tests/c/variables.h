/* MPI_T's variables, by name. MPI_T must have been started. */
#pragma once
#include "check.h"

static inline void start_tools(void) {
    int provided;
    SUCCEEDS(MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided));
}

static inline MPI_T_cvar_handle cvar(const char *name) {
    int index, count;
    MPI_T_cvar_handle handle;
    SUCCEEDS(MPI_T_cvar_get_index(name, &index));
    SUCCEEDS(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count));
    return handle;
}

static inline int cvar_value(const char *name) {
    int value;
    SUCCEEDS(MPI_T_cvar_read(cvar(name), &value));
    return value;
}

static inline MPI_T_pvar_session new_session(void) {
    MPI_T_pvar_session session;
    SUCCEEDS(MPI_T_pvar_session_create(&session));
    return session;
}

/* One that is bound to a communicator is bound to the world. */
static inline MPI_T_pvar_handle pvar(MPI_T_pvar_session session, const char *name, int class) {
    int index, count;
    MPI_Comm comm = WORLD;
    MPI_T_pvar_handle handle;
    SUCCEEDS(MPI_T_pvar_get_index(name, class, &index));
    SUCCEEDS(MPI_T_pvar_handle_alloc(session, index, &comm, &handle, &count));
    return handle;
}

static inline MPI_T_pvar_handle started_pvar(MPI_T_pvar_session session, const char *name, int class) {
    MPI_T_pvar_handle handle = pvar(session, name, class);
    SUCCEEDS(MPI_T_pvar_start(session, handle));
    return handle;
}

static inline long long counted(MPI_T_pvar_session session, MPI_T_pvar_handle handle) {
    unsigned long long value;
    SUCCEEDS(MPI_T_pvar_read(session, handle, &value));
    return value;
}
