#include "provider/workspace/workers.h"

#include "provider/base/alloc.h"

#include <errno.h>
#include <pthread.h>
#include <sys/param.h>
#include <utlist.h>

/* Something for the loop's thread to do. */
struct errand {
    void (*run)(struct errand *errand);
    struct errand *prev, *next;
};

struct workers {
    uv_async_t bell;
    pthread_mutex_t lock;
    struct errand *errands; /* under `lock` */
    size_t working;
    bool closing;
};

struct worker {
    struct errand ending;
    struct workers *workers;
    pthread_t thread;
    bool started;
    int (*work)(void *context);
    void (*done)(void *context, int error);
    void *context;
    int error;
};

struct visit {
    struct errand errand;
    void (*function)(void *context);
    void *context;
    uv_sem_t over;
};

static void post(struct workers *workers, struct errand *errand)
{
    pthread_mutex_lock(&workers->lock);
    DL_APPEND(workers->errands, errand);
    pthread_mutex_unlock(&workers->lock);
    uv_async_send(&workers->bell);
}

static void on_closed(uv_handle_t *bell)
{
    struct workers *workers = CONTAINER_OF(bell, struct workers, bell);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}

static void on_bell(uv_async_t *bell)
{
    struct workers *workers = CONTAINER_OF(bell, struct workers, bell);
    pthread_mutex_lock(&workers->lock);
    struct errand *errands = TAKE(workers->errands);
    pthread_mutex_unlock(&workers->lock);

    struct errand *errand;
    struct errand *next;
    DL_FOREACH_SAFE(errands, errand, next)
        errand->run(errand);
    if (workers->closing && workers->working == 0)
        uv_close((uv_handle_t *)bell, on_closed);
}

struct workers *workers_new(uv_loop_t *loop)
{
    struct workers *workers = NEW(struct workers);
    pthread_mutex_init(&workers->lock, NULL);
    uv_async_init(loop, &workers->bell, on_bell);
    return workers;
}

void workers_close(struct workers *workers)
{
    workers->closing = true;
    uv_async_send(&workers->bell);
}

static void end_worker(struct errand *errand)
{
    autofree struct worker *worker = CONTAINER_OF(errand, struct worker, ending);
    if (worker->started)
        pthread_join(worker->thread, NULL);
    worker->workers->working--;
    worker->done(worker->context, worker->error);
}

static void *run_worker(void *argument)
{
    struct worker *worker = argument;
    worker->error = worker->work(worker->context);
    post(worker->workers, &worker->ending);
    return NULL;
}

void workers_start(struct workers *workers, int (*work)(void *context),
                   void (*done)(void *context, int error), void *context)
{
    struct worker *worker = NEW(struct worker);
    *worker = (struct worker){.ending.run = end_worker,
                              .workers = workers,
                              .work = work,
                              .done = done,
                              .context = context,
                              .error = -EAGAIN};
    workers->working++;
    worker->started = pthread_create(&worker->thread, NULL, run_worker, worker) == 0;
    if (!worker->started)
        post(workers, &worker->ending);
}

static void pay_visit(struct errand *errand)
{
    struct visit *visit = CONTAINER_OF(errand, struct visit, errand);
    visit->function(visit->context);
    uv_sem_post(&visit->over);
}

void workers_call(struct workers *workers, void (*function)(void *context), void *context)
{
    struct visit visit = {.errand.run = pay_visit, .function = function, .context = context};
    uv_sem_init(&visit.over, 0);
    post(workers, &visit.errand);
    uv_sem_wait(&visit.over);
    uv_sem_destroy(&visit.over);
}

bool worker_pause(const atomic_bool *cancelled, msec_t duration)
{
    const msec_t slice = 100;
    for (; duration > 0 && !*cancelled; duration -= slice)
        uv_sleep((unsigned)MIN(duration, slice));
    return !*cancelled;
}
