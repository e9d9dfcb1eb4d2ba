/* The threads that all kernels share. They outlive a call, as starting one would take longer than a
   short batch. This is the only file of the kernels that knows the operating system. */
#define THREAD_STACK (8 << 20)
/* Waking a thread takes longer than a claim, so a thread looks so many times before it sleeps. */
#define LOOKS 300

typedef void Work(void *job);

#ifdef _WIN32
#include <windows.h>
#define EXPORTED __declspec(dllexport)
#define THREAD DWORD WINAPI
static SRWLOCK mutex = SRWLOCK_INIT;
static CONDITION_VARIABLE changed = CONDITION_VARIABLE_INIT;
static void lock(void) { AcquireSRWLockExclusive(&mutex); }
static void unlock(void) { ReleaseSRWLockExclusive(&mutex); }
static void await(void) { SleepConditionVariableSRW(&changed, &mutex, INFINITE, 0); }
static void announce(void) { WakeAllConditionVariable(&changed); }
static void give_way(void) { SwitchToThread(); }
static HANDLE thread(LPTHREAD_START_ROUTINE body, void *argument)
{
    return CreateThread(0, THREAD_STACK, body, argument, STACK_SIZE_PARAM_IS_A_RESERVATION, 0);
}
static int start(LPTHREAD_START_ROUTINE body) { return CloseHandle(thread(body, 0)); }
#else
#include <pthread.h>
#include <sched.h>
#define EXPORTED
#define THREAD void *
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }
static void await(void) { pthread_cond_wait(&changed, &mutex); }
static void announce(void) { pthread_cond_broadcast(&changed); }
static void give_way(void) { sched_yield(); }
static int start(void *body(void *))
{
    pthread_t thread;
    pthread_attr_t options;
    pthread_attr_init(&options);
    pthread_attr_setstacksize(&options, THREAD_STACK);
    pthread_attr_setdetachstate(&options, PTHREAD_CREATE_DETACHED);
    const int failed = pthread_create(&thread, &options, body, 0);
    pthread_attr_destroy(&options);
    return !failed;
}
#endif

typedef struct { Work *work; void *job; } Task;
/* `wanted` helpers may still join the task, and `done` have finished it. */
static struct { Task task; int taken, threads, wanted, done; } pool;

static int now(int *value) { return __atomic_load_n(value, __ATOMIC_ACQUIRE); }

static void until_at_least(int *value, int least)
{
    for (int looks = 0; looks < LOOKS; looks++, give_way())
        if (now(value) >= least)
            return;
    lock();
    while (now(value) < least)
        await();
    unlock();
}

static void raise_by(int *value, int amount)
{
    __atomic_fetch_add(value, amount, __ATOMIC_RELEASE);
    lock(); /* Whoever has seen the old value is asleep after this. */
    unlock();
    announce();
}

static THREAD help(void *unused)
{
    for (;;) {
        until_at_least(&pool.wanted, 1);
        int wanted = now(&pool.wanted);
        if (wanted && __atomic_compare_exchange_n(&pool.wanted, &wanted, wanted - 1, 0,
                                                  __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
            pool.task.work(pool.task.job);
            raise_by(&pool.done, 1);
        }
    }
    return 0;
}

#ifdef _WIN32
static THREAD carry_out(void *task)
{
    ((Task *)task)->work(((Task *)task)->job);
    return 0;
}

/* A thread of Windows may have only 1 MB of stack, so a deep kernel gets a thread of its own. */
static void work_here(Task task, int stack_bytes)
{
    const HANDLE deep = stack_bytes > (256 << 10) ? thread(carry_out, &task) : 0;
    if (deep)
        WaitForSingleObject(deep, INFINITE), CloseHandle(deep);
    else
        task.work(task.job);
}
#else
static void work_here(Task task, int stack_bytes) { task.work(task.job); }

/* A forked process has none of the threads. */
static void forget(void)
{
    pool.taken = pool.threads = pool.wanted = 0;
    pthread_mutex_init(&mutex, 0);
    pthread_cond_init(&changed, 0);
}
__attribute__((constructor)) static void loaded(void) { pthread_atfork(0, 0, forget); }
#endif

/* Calls `work` here and on up to so many `helpers`. While another call has the pool, it has none. */
EXPORTED void share(Work *work, void *job, int helpers, int stack_bytes)
{
    const Task task = {work, job};
    if (!helpers || __atomic_exchange_n(&pool.taken, 1, __ATOMIC_ACQUIRE)) {
        work_here(task, stack_bytes);
        return;
    }
    while (pool.threads < helpers && start(help))
        pool.threads++;
    pool.task = task;
    pool.done = 0;
    raise_by(&pool.wanted, helpers);
    work_here(task, stack_bytes);
    until_at_least(&pool.done, helpers - __atomic_exchange_n(&pool.wanted, 0, __ATOMIC_ACQ_REL));
    __atomic_store_n(&pool.taken, 0, __ATOMIC_RELEASE);
}
