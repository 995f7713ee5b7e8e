#include "base/lock.h"

#include <sched.h>
#include <time.h>

enum { SPINS = 128, YIELDS = 64 };

void ga_lock_contended(ga_lock *lock) {
    for (size_t attempt = 0;; attempt++) {
        if (!GA_PEEK(lock->taken) && !atomic_exchange_explicit(&lock->taken, true, memory_order_acquire))
            return;
        /* Yielding alone would starve a holder of lower real-time priority. */
        if (attempt > SPINS + YIELDS)
            nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
        else if (attempt > SPINS)
            sched_yield();
    }
}
