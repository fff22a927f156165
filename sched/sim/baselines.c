/* Models of torch's loader and of MinatoLoader. Neither works across the epoch boundary. */
#include <math.h>
#include <stdlib.h>

#include "sched/sim/trainer.h"

#define TORCH_PREFETCH 2
#define MINATO_QUEUE 100 /* batches that it may prepare ahead */
/* The share of the work before the timeout that is done again: half of one step in five. */
#define MINATO_REPEATED 0.1

/* Batches go to the workers in turn, and each delivery sends one more. */
bool hr_sim_torch(hr_sim_trainer *trainer, size_t *order) {
    const hr_scenario *scenario = trainer->scenario;
    size_t ahead = TORCH_PREFETCH * scenario->workers;
    double *free_at = ahead ? calloc(scenario->workers + ahead, sizeof *free_at) : NULL;
    if (!free_at)
        return false;
    double *sent_at = free_at + scenario->workers;
    for (; trainer->epoch < scenario->epochs; hr_sim_end_epoch(trainer)) {
        hr_sim_shuffle(trainer, order);
        for (size_t place = 0; place < ahead; place++)
            sent_at[place] = trainer->free_at;
        for (size_t batch = 0; batch < trainer->batches; batch++) {
            double *done = &free_at[batch % scenario->workers];
            *done = fmax(*done, sent_at[batch % ahead]);
            for (size_t index = 0; index < hr_sim_batch_size(scenario, batch); index++)
                *done += scenario->costs[order[batch * scenario->batch_size + index]];
            sent_at[batch % ahead] = fmax(*done, trainer->free_at);
            hr_sim_receive_batch(trainer, *done);
        }
    }
    free(free_at);
    return true;
}

typedef struct queue {
    size_t *keys;
    size_t first, end;
} queue;

typedef struct minato_worker {
    hr_heap_node ends;
    size_t key;
    bool in_background;
} minato_worker;

/* A sample that passes the 75th percentile of cost moves to a background queue, and batches take
 * fast samples first. The background gets its fair share of the workers, and none idles. */
typedef struct minato {
    hr_sim_trainer *trainer;
    double timeout, now;
    queue fresh, background, fast, slow;
    minato_worker *workers;
    hr_heap running;
    size_t in_background, background_share;
} minato;

static int ascending(const void *left, const void *right) {
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

static double left_over(const minato *self, double cost) {
    return cost > self->timeout ? cost - (1 - MINATO_REPEATED) * self->timeout : 0;
}

static bool calibrate(minato *self) {
    const hr_scenario *scenario = self->trainer->scenario;
    double *sorted = calloc(scenario->keys, sizeof *sorted);
    if (!sorted)
        return false;
    for (size_t key = 0; key < scenario->keys; key++)
        sorted[key] = scenario->costs[key];
    qsort(sorted, scenario->keys, sizeof *sorted, ascending);
    self->timeout = sorted[scenario->keys * 3 / 4];
    double background = 0;
    double all = 1e-12;
    for (size_t key = 0; key < scenario->keys; key++) {
        background += left_over(self, sorted[key]);
        all += left_over(self, sorted[key]) + fmin(sorted[key], self->timeout);
    }
    self->background_share = (size_t)ceil(background / all * (double)scenario->workers);
    free(sorted);
    return true;
}

static size_t length(const queue *line) {
    return line->end - line->first;
}

static void start_work(minato *self) {
    const hr_scenario *scenario = self->trainer->scenario;
    for (size_t index = 0; index < scenario->workers && self->running.count < scenario->workers;
         index++) {
        minato_worker *worker = &self->workers[index];
        if (worker->ends.place)
            continue;
        bool fresh =
            length(&self->fresh) && self->fresh.first - self->fast.first - self->slow.first <
                                        MINATO_QUEUE * scenario->batch_size + scenario->workers;
        worker->in_background =
            length(&self->background) && (!fresh || self->in_background < self->background_share);
        if (!fresh && !worker->in_background)
            return;
        queue *from = worker->in_background ? &self->background : &self->fresh;
        worker->key = from->keys[from->first++];
        self->in_background += worker->in_background;
        double cost = scenario->costs[worker->key];
        hr_heap_insert(&self->running, &worker->ends,
                       self->now + (worker->in_background ? left_over(self, cost)
                                                          : fmin(cost, self->timeout)));
    }
}

static void end_work(minato *self, minato_worker *worker) {
    self->now = worker->ends.key;
    hr_heap_remove(&self->running, &worker->ends);
    self->in_background -= worker->in_background;
    bool late = self->trainer->scenario->costs[worker->key] > self->timeout;
    queue *to = worker->in_background ? &self->slow : late ? &self->background : &self->fast;
    to->keys[to->end++] = worker->key;
}

static void next_batch(minato *self, size_t size) {
    for (;;) {
        start_work(self);
        hr_heap_node *next = hr_heap_top(&self->running);
        bool ready = length(&self->fast) + length(&self->slow) >= size;
        if (!next || (ready && next->key > self->trainer->free_at))
            break;
        end_work(self, HR_OWNER(next, minato_worker, ends));
    }
    size_t fast = length(&self->fast) < size ? length(&self->fast) : size;
    self->fast.first += fast;
    self->slow.first += size - fast;
    self->now = fmax(self->now, self->trainer->free_at);
    hr_sim_receive_batch(self->trainer, self->now);
}

bool hr_sim_minato(hr_sim_trainer *trainer, size_t *order) {
    const hr_scenario *scenario = trainer->scenario;
    minato self = {.trainer = trainer, .workers = calloc(scenario->workers, sizeof *self.workers)};
    size_t *room = calloc(scenario->keys, 3 * sizeof *room);
    bool able = room && self.workers && hr_heap_reserve(&self.running, scenario->workers) &&
                calibrate(&self);
    for (; able && trainer->epoch < scenario->epochs; hr_sim_end_epoch(trainer)) {
        hr_sim_shuffle(trainer, order);
        self.now = trainer->free_at;
        self.fresh = (queue){order, 0, scenario->keys};
        self.background = (queue){.keys = room};
        self.fast = (queue){.keys = room + scenario->keys};
        self.slow = (queue){.keys = room + 2 * scenario->keys};
        for (size_t batch = 0; batch < trainer->batches; batch++)
            next_batch(&self, hr_sim_batch_size(scenario, batch));
    }
    hr_heap_free(&self.running);
    free(self.workers);
    free(room);
    return able;
}
