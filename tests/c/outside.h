/* Keeps a rank outside MPI until another has got somewhere, by way of a file in the test's directory.
 * If that other rank is waiting for this one, the job hangs. */
#pragma once
#include "check.h"

static inline void announce(const char *event) { fclose(fopen(event, "w")); }

static inline void stay_outside_until(const char *event) {
    while (access(event, F_OK)) usleep(1000);
    unlink(event);
}
