/* Opening a file in a test. */
#pragma once
#include "check.h"

enum { NEW = MPI_MODE_CREATE | MPI_MODE_RDWR };

/* Every error on the file is fatal. */
static inline MPI_File open_file(MPI_Comm comm, const char *name, int mode, MPI_Info hints) {
    MPI_File file;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(comm, name, mode, hints, &file);
    return file;
}

static inline MPI_File new_file(MPI_Comm comm, const char *name) { return open_file(comm, name, NEW, MPI_INFO_NULL); }
