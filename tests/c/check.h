/* What the test programs share. Each is a set of cases, and its first argument names the one to run.
 * A rank that gets through its case prints "passed"; a failed check prints its place and exits. */
#pragma once
#define _GNU_SOURCE

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

static int rank, size;
/* What follows the case's name on the command line. */
static char **arguments;

#define FAIL(format, ...) \
    (fprintf(stderr, "%s:%d: rank %d: " format "\n", __FILE__, __LINE__, rank, __VA_ARGS__), exit(99))

#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

#define CHECK_EQ(found, expected)                                                       \
    do {                                                                                \
        long long found_ = (found), expected_ = (expected);                             \
        if (found_ != expected_) FAIL("%s is %lld, not %lld", #found, found_, expected_); \
    } while (0)

#define SUCCEEDS(call) CHECK_EQ(call, MPI_SUCCESS)

/* The call returns an error of this class, and the error's string holds these words. */
#define FAILS(call, class, words)                                                     \
    do {                                                                              \
        int code_ = (call), class_, length_;                                          \
        char text_[MPI_MAX_ERROR_STRING];                                             \
        MPI_Error_class(code_, &class_);                                              \
        MPI_Error_string(code_, text_, &length_);                                     \
        if (class_ != (class) || !strstr(text_, words))                               \
            FAIL("%s gave \"%s\", not %s with \"%s\"", #call, text_, #class, words);  \
    } while (0)

static inline void return_errors(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
}

static inline void *zeroed(size_t count, size_t each) {
    void *memory = calloc(count + 1, each);
    CHECK(memory);
    return memory;
}

/* first, first + 1, and so on. */
static inline int *ascending(int count, int first) {
    int *values = zeroed(count, sizeof *values);
    for (int i = 0; i < count; i++) values[i] = first + i;
    return values;
}

#define CHECK_ASCENDING(values, count, first) \
    for (int i_ = 0; i_ < (count); i_++) CHECK_EQ((values)[i_], (first) + i_)

static inline MPI_Datatype committed_contiguous(int count, MPI_Datatype element) {
    MPI_Datatype type;
    MPI_Type_contiguous(count, element, &type);
    MPI_Type_commit(&type);
    return type;
}

static inline void start(int level) {
    int provided;
    MPI_Init_thread(NULL, NULL, level, &provided);
    CHECK_EQ(provided, level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
}

struct test_case {
    const char *name;
    void (*body)(void);
    int level;
    struct test_case *next;
};
static struct test_case *cases;
enum { UNSTARTED = -1 };

#define CASE_AT(level, name)                                        \
    static void name(void);                                         \
    __attribute__((constructor)) static void register_##name(void) { \
        static struct test_case self = {#name, name, level, NULL};  \
        self.next = cases;                                          \
        cases = &self;                                              \
    }                                                               \
    static void name(void)

/* These run between MPI_Init and MPI_Finalize. */
#define CASE(name) CASE_AT(MPI_THREAD_SINGLE, name)
#define THREADED_CASE(name) CASE_AT(MPI_THREAD_MULTIPLE, name)
/* This one starts and ends MPI by itself. */
#define BARE_CASE(name) CASE_AT(UNSTARTED, name)

int main(int argc, char **argv) {
    CHECK(argc > 1);
    arguments = argv + 2;
    struct test_case *chosen = cases;
    while (chosen && strcmp(chosen->name, argv[1])) chosen = chosen->next;
    if (!chosen) FAIL("no case is called %s", argv[1]);

    if (chosen->level != UNSTARTED) start(chosen->level);
    chosen->body();
    if (chosen->level != UNSTARTED) SUCCEEDS(MPI_Finalize());
    puts("passed");
    return 0;
}
