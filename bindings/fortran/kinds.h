      integer MPI_ADDRESS_KIND, MPI_COUNT_KIND, MPI_OFFSET_KIND
      parameter (MPI_ADDRESS_KIND = 8, MPI_COUNT_KIND = 8)
      parameter (MPI_OFFSET_KIND = 8)
      integer MPI_INTEGER_KIND, MPI_STATUS_SIZE
      parameter (MPI_INTEGER_KIND = 4, MPI_STATUS_SIZE = 8)
      integer MPI_SOURCE, MPI_TAG, MPI_ERROR
      parameter (MPI_SOURCE = 1, MPI_TAG = 2, MPI_ERROR = 3)
