# Teams that fit the free cores.
#
# A barrier waits for its slowest thread, and one that has lost its core is away for milliseconds.
# So a loop that meets often asks `team_size` before each meeting. Now and then that calls the roll:
# every thread reports how long it was kept from a core. The team sheds as many threads as it lacked
# cores. It grows again once the machine has idle ones, after a pause that lengthens if that fails.

cdef extern from "team.h" nogil:
    double tc_seconds()
    double tc_seconds_kept_waiting(double longest)
    bint tc_is_new_thread()
    int tc_count_idle_cores()

# Seconds between roll calls. If meetings are rarer than RARELY, a late thread costs them little.
cdef double OFTEN = 0.008, RARELY = 0.1
# In nanoseconds of work. A late thread costs a longer loop little.
cdef double LONG_LOOP = 3e7
cdef double SHORTEST_PAUSE = 0.01, LONGEST_PAUSE = 2
# The share of one core that a team may lack without shrinking.
cdef double TOLERATED = 0.3
# A team that has grown must get through so many roll calls before it grows again.
cdef int TRIAL_CALLS = 2


@cython.final
cdef class TeamLimit:
    """The most threads that a team should have.

    Jobs share it without a lock. Any value of `most` is safe, so a race costs only time.
    """

    cdef readonly int most
    cdef double pause, retry_at, reviewed_at
    cdef int calls_on_trial
    cdef bint is_late

    def __cinit__(self):
        self.most, self.pause = INT_MAX, SHORTEST_PAUSE

    cpdef void review(self, int wanted, double cores_lacked, int n_idle, double now) noexcept nogil:
        """Take in a roll call of ``min(wanted, most)`` threads."""
        cdef int size = min(wanted, self.most)
        # A team at most doubles, unless it may be long until the next chance.
        cdef int most_added = wanted - size if now > self.reviewed_at + RARELY else size
        cdef bint was_late = self.is_late
        self.reviewed_at = now
        self.is_late = size > 1 and cores_lacked > TOLERATED
        if self.is_late:
            # Work that came and went between two calls is no reason to shrink.
            if was_late or self.calls_on_trial > 0:
                self.most = max(1, size - <int>ceil(cores_lacked - TOLERATED))
                self.retry_at, self.calls_on_trial = now + self.pause, 0
                self.pause = min(8 * self.pause, LONGEST_PAUSE)
        elif self.calls_on_trial > 0:
            self.calls_on_trial -= 1
            if self.calls_on_trial == 0:
                self.pause = SHORTEST_PAUSE
        # A crowded machine may still have room on the cores that are kept for this process.
        elif size < wanted and now >= self.retry_at + (0 if n_idle > 0 else LONGEST_PAUSE):
            self.most, self.calls_on_trial = size + min(max(n_idle, 1), most_added), TRIAL_CALLS


cdef TeamLimit team_limit = TeamLimit()
cdef double last_roll_call = 0
cdef unsigned char[64] forced_sizes
cdef int64_t n_forced_sizes = 0, n_forced_teams = 0


cdef int team_size(int n_threads) noexcept nogil:
    global last_roll_call
    cdef double now, waited, lacked
    cdef int size
    if n_threads == 1:
        return 1
    if n_forced_sizes:
        size = forced_sizes[tc_atomic_add(&n_forced_teams, 1) % n_forced_sizes]
        return min(n_threads, size)
    now = tc_seconds()
    if now > last_roll_call + OFTEN:
        # A new team has nothing to report, and meets slowly until it has spread over the cores.
        if not tc_is_new_thread() or n_threads > team_limit.most:
            waited = call_roll(min(n_threads, team_limit.most))
            now = tc_seconds()
            lacked = waited / max(now - last_roll_call, OFTEN)
            team_limit.review(n_threads, lacked, tc_count_idle_cores(), now)
        last_roll_call = now
    return min(n_threads, team_limit.most)


cdef int team_size_for(double work, int n_threads) noexcept nogil:
    """A team that passing load had shrunk could not grow again until a long loop ended."""
    return n_threads if work > LONG_LOOP else team_size(n_threads)


cdef double call_roll(int size) noexcept nogil:
    """The seconds that the team's threads have waited for a core since they last answered."""
    cdef double waited = 0
    cdef int _thread
    for _thread in prange(size, num_threads=size, schedule="static"):
        waited += tc_seconds_kept_waiting(RARELY)
    return waited


def count_team(int n_threads, double work=0):
    """`team_size_for`, for Python."""
    with nogil:
        n_threads = team_size_for(work, n_threads)
    return n_threads


def force_team_sizes(sizes):
    """For tests: limit teams to these sizes in turn, whatever the load.

    With no sizes the load decides again. Returns how many teams were limited since the last call.
    Not while a job is running.
    """
    global n_forced_sizes, n_forced_teams
    if len(sizes) > sizeof(forced_sizes) or not all(1 <= size <= 255 for size in sizes):
        raise ValueError("There may be up to 64 sizes, each from 1 to 255.")
    for index, size in enumerate(sizes):
        forced_sizes[index] = size
    n_teams, n_forced_sizes, n_forced_teams = n_forced_teams, len(sizes), 0
    return n_teams
