# Rmpi: every rank checks what the collectives give it.
library(Rmpi)
rank <- mpi.comm.rank(0)
size <- mpi.comm.size(0)
stopifnot(mpi.allreduce(rank + 1L, type = 1, op = "sum", comm = 0) == size * (size + 1) / 2)
stopifnot(identical(mpi.bcast.Robj(if (rank == 0) cars, comm = 0), if (rank > 0) cars))
stopifnot(identical(mpi.allgather.Robj(letters[rank + 1], comm = 0), letters[1:size]))
cat("rank", rank, "passed\n")
mpi.quit()
