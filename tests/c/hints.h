/* Making and checking info objects. */
#pragma once
#include "check.h"
#include <stdarg.h>

/* From keys and their values, up to a null pointer. */
static inline MPI_Info info_of(const char *key, ...) {
    MPI_Info info;
    va_list rest;
    MPI_Info_create(&info);
    va_start(rest, key);
    for (; key; key = va_arg(rest, const char *)) MPI_Info_set(info, key, va_arg(rest, const char *));
    va_end(rest);
    return info;
}

/* Frees `info`. A null pointer stands for a key that is not set. */
static inline void check_value(MPI_Info info, const char *key, const char *expected) {
    char value[MPI_MAX_INFO_VAL] = "not set";
    int len = sizeof value, found;
    MPI_Info_get_string(info, key, &len, value, &found);
    if (!expected) expected = "not set";
    if (strcmp(value, expected)) FAIL("%s is %s, and should be %s", key, value, expected);
    MPI_Info_free(&info);
}
