/* OpenSHMEM requires this header even of a library that, like Convoy's, declares no extension. */
#include <shmem.h>
