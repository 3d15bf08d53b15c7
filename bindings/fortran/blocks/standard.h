      integer(4) CONVOY_SPARE(10)
      character CONVOY_SPARE_TEXT(62)
      common /convoy_sentinels/ MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE
      common /convoy_sentinels/ MPI_BOTTOM, MPI_IN_PLACE
      common /convoy_sentinels/ MPI_BUFFER_AUTOMATIC
      common /convoy_sentinels/ MPI_ERRCODES_IGNORE, MPI_UNWEIGHTED
      common /convoy_sentinels/ MPI_WEIGHTS_EMPTY, CONVOY_SPARE
      common /convoy_text_sentinels/ MPI_ARGV_NULL, MPI_ARGVS_NULL
      common /convoy_text_sentinels/ CONVOY_SPARE_TEXT
      save /convoy_sentinels/, /convoy_text_sentinels/
