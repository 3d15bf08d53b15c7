! Open MPI declares its extensions here. Convoy's are in mpif.h.
