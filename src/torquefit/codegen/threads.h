/* Shares the runs out among threads, in groups of LANES. A run's result cannot depend on which
   thread or lane computed it: all execute the same instructions, and nothing is summed across. */
#include <pthread.h>
#include <sched.h>

/* In operations: what one claim takes (some 10 us), and what repays starting a thread. */
#define CHUNK 100000.0
#define PER_THREAD 600000.0
/* Sleeping until a thread has ended takes longer than its last claim, so the caller first looks
   so many times whether all are done. */
#define LOOKS 300
#define MOST_THREADS 256
#define STACK_BYTES (8 << 20)

typedef struct {
    long long runs, rows, threads;
    struct {
        void *data;
        long long step; /* Elements from one run to the next. */
    } arrays[];
} Call;

typedef struct {
    const Call *call;
    long long groups, chunk, next, done;
} Job;

static void *work(void *job);

/* The first group of a chunk that no thread has taken. */
static whole claim(Job *job) { return __atomic_fetch_add(&job->next, job->chunk, __ATOMIC_RELAXED); }

/* How many lanes of a group have a run. */
static inline int used(long long runs, long long group)
{
    return runs - group * LANES < LANES ? runs - group * LANES : LANES;
}

static void *help(void *job)
{
    work(job);
    __atomic_fetch_add(&((Job *)job)->done, 1, __ATOMIC_RELEASE);
    return 0;
}

void run(const Call *call)
{
    const double each = OPERATIONS_PER_ROW * (double)call->rows + 1;
    Job job = {call, (call->runs + LANES - 1) / LANES, 1 + CHUNK / each, 0, 0};
    pthread_t helpers[MOST_THREADS];
    int count = 0;
    while (count + 1 < call->threads && count + 1 < job.groups && count < MOST_THREADS
           && (count + 2) * PER_THREAD < each * job.groups) {
        pthread_attr_t options;
        pthread_attr_init(&options);
        pthread_attr_setstacksize(&options, STACK_BYTES);
        const int failed = pthread_create(&helpers[count], &options, help, &job);
        pthread_attr_destroy(&options);
        if (failed)
            break;
        count++;
    }
    work(&job);
    int looks = LOOKS;
    while (__atomic_load_n(&job.done, __ATOMIC_ACQUIRE) < count && --looks)
        sched_yield();
    while (count--)
        looks ? pthread_detach(helpers[count]) : pthread_join(helpers[count], 0);
}
