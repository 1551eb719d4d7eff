/* What the scheduler says of threads that wait for a core, and of cores that wait for a thread.
 *
 * Only Linux tells. It is also where that matters most: there GNU OpenMP spins at a barrier for
 * milliseconds without giving way, even to the thread that it is waiting for.
 */
#ifndef TC_TEAM_H
#define TC_TEAM_H

#ifdef __linux__
#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static inline double tc_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static inline int tc_scan_pair(const char *path, const char *format, long long *a, long long *b)
{
    char text[96] = {0};
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    const int is_read = read(file, text, sizeof text - 1) > 0;
    close(file);
    return is_read && sscanf(text, format, a, b) == 2;
}

/* The seconds that the calling thread has waited for a core since it last asked. None count if
 * it has been awake for more than `longest` since then. Nor do any before it first asks: even on an
 * idle machine, a new thread may wait for milliseconds on the core of the one that started it. */
static inline double tc_seconds_kept_waiting(double longest)
{
    static _Thread_local long long ran_before, waited_before = -1;
    long long ran, waited;
    if (!tc_scan_pair("/proc/thread-self/schedstat", "%lld %lld", &ran, &waited)) return 0;
    const double running = 1e-9 * (ran - ran_before), waiting = 1e-9 * (waited - waited_before);
    const int is_first = waited_before < 0;
    ran_before = ran;
    waited_before = waited;
    /* A forked child's counts start afresh. */
    return !is_first && waiting > 0 && running + waiting <= longest ? waiting : 0;
}

/* True the first time that a thread asks. */
static inline int tc_is_new_thread(void)
{
    static _Thread_local int has_asked;
    const int is_new = !has_asked;
    has_asked = 1;
    return is_new;
}

/* The whole machine's cores less its running threads. The process may not be free to use them. */
static inline int tc_count_idle_cores(void)
{
    long long n_running, n_threads;
    if (!tc_scan_pair("/proc/loadavg", "%*s %*s %*s %lld/%lld", &n_running, &n_threads)) return 1;
    return (int)(sysconf(_SC_NPROCESSORS_ONLN) - n_running);
}
#else
#define tc_seconds() 0.0
#define tc_seconds_kept_waiting(longest) 0.0
#define tc_is_new_thread() 0
#define tc_count_idle_cores() 1
#endif

#endif
