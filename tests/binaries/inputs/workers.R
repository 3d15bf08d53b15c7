# Rmpi as most use it: one process spawns workers, and hands them tasks.
library(Rmpi)
mpi.spawn.Rslaves(nslaves = 2, needlog = FALSE)
stopifnot(identical(unlist(mpi.applyLB(1:6, function(n) n * n)), (1:6) * (1:6)))
mpi.close.Rslaves(dellog = FALSE)
cat("the workers passed\n")
mpi.quit()
