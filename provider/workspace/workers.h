/* Blocking work, each piece on a thread of its own so that none waits for another. */
#pragma once

#include "provider/base/clock.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <uv.h>

struct workers;

struct workers *workers_new(uv_loop_t *loop);

/* They are freed, and let the loop end, once all work is done. Until then more may start. */
void workers_close(struct workers *workers);

/*
 * Runs `work` on a new thread and then `done`, with its result, on the loop's. If there is no
 * thread to be had, `done` gets -EAGAIN. It never runs before this returns.
 */
void workers_start(struct workers *workers, int (*work)(void *context),
                   void (*done)(void *context, int error), void *context);

/* From a worker: runs `function` on the loop's thread, and waits for it. */
void workers_call(struct workers *workers, void (*function)(void *context), void *context);

/* From a worker: waits before a retry. False if `*cancelled` is set, by now or meanwhile. */
bool worker_pause(const atomic_bool *cancelled, msec_t duration);
