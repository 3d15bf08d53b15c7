/* The MPIR process acquisition interface, version 1.1. Debuggers read these by their C types. */

typedef struct {
    const char *host_name;
    const char *executable_name;
    int pid;
} MPIR_PROCDESC;

MPIR_PROCDESC *MPIR_proctable;
int MPIR_proctable_size;
volatile int MPIR_being_debugged;
volatile int MPIR_debug_state;
const char *MPIR_debug_abort_string;

/* These two only need to exist. mpiexec is no rank, and it releases the ranks itself. */
int MPIR_i_am_starter;
int MPIR_partial_attach_ok;

__attribute__((noinline)) void MPIR_Breakpoint(void) { __asm__ volatile("" ::: "memory"); }
