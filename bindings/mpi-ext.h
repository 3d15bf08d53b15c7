/* What programs written for Open MPI ask of its extensions. */
#ifndef CONVOY_MPI_EXT_H
#define CONVOY_MPI_EXT_H

#include "mpi.h"

/* Fault tolerance, whose functions are in mpi.h. */
#define OMPI_HAVE_MPI_EXT_FTMPI 1
#define OMPI_HAVE_MPIX_COMM_GET_FAILED 1
#define OMPI_HAVE_MPIX_COMM_ACK_FAILED 1
#define OMPI_HAVE_MPIX_COMM_ISHRINK 1

/* Convoy is always built for GPUs. The functions tell whether this host has their drivers. */
#define OMPI_HAVE_MPI_EXT_CUDA 1
#define OMPI_HAVE_MPI_EXT_ROCM 1
#define MPIX_CUDA_AWARE_SUPPORT 1
#define MPIX_ROCM_AWARE_SUPPORT 1

#ifdef __cplusplus
extern "C" {
#endif

int MPIX_Query_cuda_support(void);
int MPIX_Query_rocm_support(void);

#ifdef __cplusplus
}
#endif

#endif
