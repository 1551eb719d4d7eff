/* OpenMP calls that also compile, as one thread, where there is no OpenMP. */
#ifndef TC_RUNTIME_H
#define TC_RUNTIME_H

#include <stdint.h>

#ifdef _OPENMP
#include <omp.h>
#define TC_OPENMP _OPENMP
#define tc_max_threads omp_get_max_threads
#else
#define TC_OPENMP 0
#define tc_max_threads() 1
#endif

/* Ends the calling thread's team of workers; returns whether that worked.
   LLVM's and Intel's runtimes (kmp) report success, but only put their workers to sleep. */
static inline int tc_release_threads(void)
{
#if defined(TC_HAS_OMP_PAUSE) && !defined(KMP_VERSION_MAJOR)
#ifdef __ELF__
    /* Either can be loaded in place of the GNU runtime that this was built for. */
    extern int kmp_get_blocktime(void) __attribute__((weak));
    if (kmp_get_blocktime)
        return 0;
#endif
    return omp_pause_resource_all(omp_pause_soft) == 0;
#else
    return !TC_OPENMP;
#endif
}

/* The CPUs that the runtime's teams are bound to: 0 if it does not bind them. */
static inline int tc_count_placed_cpus(void)
{
    int count = 0;
#if TC_OPENMP >= 201511
    for (int place = 0; place < omp_get_num_places(); place++)
        count += omp_get_place_num_procs(place);
#endif
    return count;
}

#define tc_atomic_load(p) __atomic_load_n((p), __ATOMIC_RELAXED)
#define tc_atomic_add(p, n) __atomic_fetch_add((p), (n), __ATOMIC_RELAXED)

#endif
