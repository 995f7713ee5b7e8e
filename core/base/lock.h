/* The lock of the warm path: one exchange to take, one store to release. A mutex costs twice as much. */
#pragma once

#include "base/base.h"

#include <stdatomic.h>

#define GA_PEEK(atomic) atomic_load_explicit(&(atomic), memory_order_relaxed)
#define GA_POKE(atomic, value) atomic_store_explicit(&(atomic), value, memory_order_relaxed)

typedef struct ga_lock {
    atomic_bool taken;
} ga_lock;

__attribute__((cold)) void ga_lock_contended(ga_lock *lock);

static inline void ga_acquire(ga_lock *lock) {
    if (GA_UNLIKELY(atomic_exchange_explicit(&lock->taken, true, memory_order_acquire)))
        ga_lock_contended(lock);
}

static inline void ga_release(ga_lock *lock) {
    atomic_store_explicit(&lock->taken, false, memory_order_release);
}
