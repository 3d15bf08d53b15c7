! Lets a source be compiled for each interface, with -DHEADER, -DMODULE or -DF08.
#if defined(HEADER)
#define USE_MPI
#define INCLUDE_MPI include 'mpif.h'
#elif defined(MODULE)
#define USE_MPI use mpi
#define INCLUDE_MPI
#else
#define USE_MPI use mpi_f08
#define INCLUDE_MPI
#endif

#ifdef F08
#define HANDLE(kind) type(kind)
#define TAG_OF(status) status%MPI_TAG
#define FIRST_TAG_OF(statuses) statuses(1)%MPI_TAG
#else
#define HANDLE(kind) integer(MPI_INTEGER_KIND)
#define TAG_OF(status) status(MPI_TAG)
#define FIRST_TAG_OF(statuses) statuses(MPI_TAG, 1)
#endif
