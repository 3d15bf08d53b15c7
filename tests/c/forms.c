/* The functions that have a large-count twin, in every form. large_forms.c runs the same cases on the twins. */
#include "check.h"

#ifdef LARGE
#define TWIN(name) MPI_##name##_c
typedef MPI_Count Count, Bytes;
typedef MPI_Aint Displacement;
#else
#define TWIN(name) MPI_##name
typedef int Count, Displacement;
typedef MPI_Aint Bytes;
#endif

#define NEXT ((rank + 1) % size)
#define PREVIOUS ((rank + size - 1) % size)

static MPI_Request request;
static MPI_Status status;

static void finish(void) { MPI_Wait(&request, &status); }

static void start_and_finish(void) {
    MPI_Start(&request);
    finish();
    MPI_Request_free(&request);
}

static int ints_in_status(void) {
    Count count;
    TWIN(Get_count)(&status, MPI_INT, &count);
    return count;
}

#include "forms/collectives.h"
#include "forms/datatypes.h"
#include "forms/files.h"
#include "forms/messages.h"
#include "forms/windows.h"
