/* Loads each library that its arguments name as Python would, and calls its `run` if it has one.
   A library whose name follows a colon is only loaded. It is built without MPI. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        int only_loaded = argv[i][0] == ':';
        void *library = dlopen(argv[i] + only_loaded, RTLD_NOW | RTLD_LOCAL);
        if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
        void (*run)(void) = (void (*)(void))dlsym(library, "run");
        if (run && !only_loaded) run();
    }
    return 0;
}
