/* A few helper threads, for work that one core cannot do at the speed of the bus. They start on first need,
 * within the CPU affinity of the thread that needs them, and never call the driver. */
#pragma once

#include "base/base.h"

enum { GA_CREW_DEFAULT = 7, GA_CREW_LIMIT = 64 };

/* The most helpers there may be. Set it before the first job. */
extern size_t ga_crew_cap;

typedef void (*ga_job)(void *argument, size_t share);

/* Runs every share, in any order, and returns when all are done. The caller works too, and works alone where
 * there are no helpers or another caller has them. */
void ga_crew_run(ga_job job, void *argument, size_t shares);
