/* What every test bench needs. It comes first, since it asks for POSIX. */
#if defined(__unix__) || defined(__APPLE__)
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif
#define HAS_POSIX 1
#endif

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#ifdef HAS_POSIX
#include <sys/stat.h>
#endif
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

enum { DONE, MISMATCH, WRONG_USE };

static int refuse(const char *subject, const char *problem)
{
    fprintf(stderr, "model_run: %s: %s\n", subject, problem);
    return WRONG_USE;
}

static int is_same_file(const char *first, const char *second)
{
#ifdef HAS_POSIX
    struct stat a, b;
    return !stat(first, &a) && !stat(second, &b) && S_ISREG(a.st_mode) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
#else
    return !strcmp(first, second);
#endif
}
