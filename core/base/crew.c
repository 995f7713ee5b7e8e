#include "base/crew.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

/* A pipeline's next job comes sooner than a sleeping thread could wake, so helpers linger. */
enum { LINGERING_YIELDS = 1000 };

size_t ga_crew_cap;

/* A job cannot end while one of its shares is claimed, so whoever claims one may read `job`
 * and `argument`. */
static struct {
    atomic_bool hired;
    size_t helpers;
    ga_job job;
    void *argument;
    size_t shares;
    _Atomic size_t unclaimed, unfinished;
    pthread_mutex_t lock;
    pthread_cond_t posted;
} crew = {.lock = PTHREAD_MUTEX_INITIALIZER, .posted = PTHREAD_COND_INITIALIZER};

static bool work(void) {
    size_t left = crew.unclaimed;
    while (left && !atomic_compare_exchange_weak(&crew.unclaimed, &left, left - 1))
        continue;
    if (left) {
        crew.job(crew.argument, crew.shares - left);
        crew.unfinished--;
    }
    return left;
}

static void *help(void *unused) {
    for (;;) {
        for (int idle = 0; idle < LINGERING_YIELDS; idle++) {
            while (work())
                idle = 0;
            sched_yield();
        }
        pthread_mutex_lock(&crew.lock);
        while (!crew.unclaimed)
            pthread_cond_wait(&crew.posted, &crew.lock);
        pthread_mutex_unlock(&crew.lock);
    }
    return unused;
}

/* Helpers block every signal, which the host expects on threads of its own. */
static void recruit(size_t wanted) {
    cpu_set_t allowed;
    if (crew.helpers >= wanted || sched_getaffinity(0, sizeof allowed, &allowed))
        return;
    wanted = ga_min(wanted, (size_t)CPU_COUNT(&allowed) - 1);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t thread; crew.helpers < wanted && !pthread_create(&thread, NULL, help, NULL);
         crew.helpers++) {
        pthread_setname_np(thread, "gpualloc");
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void ga_crew_run(ga_job job, void *argument, size_t shares) {
    if (shares < 2 || !ga_crew_cap || atomic_exchange(&crew.hired, true)) {
        for (size_t share = 0; share < shares; share++)
            job(argument, share);
        return;
    }
    recruit(ga_min(ga_crew_cap, shares - 1));
    crew.job = job;
    crew.argument = argument;
    crew.unfinished = crew.shares = shares;
    pthread_mutex_lock(&crew.lock);
    crew.unclaimed = shares;
    pthread_mutex_unlock(&crew.lock);
    pthread_cond_broadcast(&crew.posted);
    while (crew.unfinished)
        if (!work())
            sched_yield();
    crew.hired = false;
}
