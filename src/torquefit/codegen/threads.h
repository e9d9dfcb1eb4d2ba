/* Shares the runs out among threads, in groups of LANES. A run's result cannot depend on which
   thread or lane computed it: all execute the same instructions, and nothing is summed across. */

/* In operations: what one claim takes (some 10 us), and what repays waking a thread. */
#define CHUNK 100000.0
#define PER_THREAD 400000.0

typedef struct {
    long long runs, rows, threads;
    void (*share)(void (*work)(void *), void *job, int helpers, int stack_bytes); /* Of pool.c. */
    struct {
        void *data;
        long long step; /* Elements from one run to the next. */
    } arrays[];
} Call;

typedef struct {
    const Call *call;
    long long groups, chunk, next;
} Job;

static void work(void *job);

/* The first group of a chunk that no thread has taken. */
static whole claim(Job *job) { return __atomic_fetch_add(&job->next, job->chunk, __ATOMIC_RELAXED); }

/* How many lanes of a group have a run. */
static inline int used(long long runs, long long group)
{
    return runs - group * LANES < LANES ? runs - group * LANES : LANES;
}

#ifdef _WIN32
__declspec(dllexport)
#endif
void run(const Call *call)
{
    const double each = OPERATIONS_PER_ROW * (double)call->rows + 1;
    Job job = {call, (call->runs + LANES - 1) / LANES, 1 + CHUNK / each, 0};
    int helpers = 0;
    while (helpers + 1 < call->threads && helpers + 1 < job.groups
           && (helpers + 2) * PER_THREAD < each * job.groups)
        helpers++;
    if (call->share)
        call->share(work, &job, helpers, STACK_BYTES);
    else
        work(&job);
}
