/* Gives a process Convoy's library whenever it asks the dynamic loader for another MPI's.
 *
 * The loader runs this from LD_AUDIT (see rtld-audit(7)), in a namespace of its own, so the program
 * sees none of it. It is in C because it enters every process that a rank's script starts, and
 * Rust's runtime would bring more libraries and thread-local storage with it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static int begins_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

/* Convoy's library for a file such as libmpi.so.40.30.4, or NULL. It is in the auditor's directory. */
static char *counterpart(const char *file) {
    /* The loader holds its lock while it asks, and is done with one answer before the next. */
    static char path[PATH_MAX];
    const char *version = strstr(file, ".so.");
    Dl_info self;
    if (!version || !dladdr(path, &self)) return NULL;

    version += strlen(".so.");
    int folder = last_part(self.dli_fname) - self.dli_fname;
    int soname = version + strcspn(version, ".") - file;
    size_t length = snprintf(path, sizeof path, "%.*s%.*s", folder, self.dli_fname, soname, file);
    return length < sizeof path && !access(path, F_OK) ? path : NULL;
}

/* la_objsearch is the same in every version, and on Arm the loader refuses any but its own. */
unsigned la_version(unsigned loaders) { return loaders; }

/* The loader asks about the name that it was given, and then about each path that it tries. */
char *la_objsearch(const char *name, uintptr_t *asker, unsigned stage) {
    (void)asker, (void)stage;
    const char *file = last_part(name);
    /* Each of Valgrind's tools that replaces malloc preloads such a library. An auditor brings a second
     * C library, and the tool then watches that one's heap. */
    if (begins_with(file, "vgpreload_") && !begins_with(file, "vgpreload_core"))
        fputs("convoy: warning: Valgrind cannot watch the heap under mpiexec's LD_AUDIT; give mpiexec --abi with "
              "the program's ABI: standard, mpich or openmpi\n", stderr);
    if (!begins_with(file, "libmpi") && !begins_with(file, "liboshmem")) return (char *)name;

    /* A path counts only if it exists, since programs probe for MPIs. It may be a link without a version. */
    char target[PATH_MAX], *ours = NULL;
    if (file == name) {
        ours = counterpart(file);
    } else if (realpath(name, target)) {
        ours = counterpart(last_part(target));
    }
    return ours ? ours : (char *)name;
}
