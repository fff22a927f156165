/* Sharing samples among jobs, and workers among datasets, with events in a seeded order. */
#include <math.h>

#include "sched/fair.h"
#include "sched/share.h"
#include "tests/c/support.h"

#define MOST_ITEMS 100
#define MOST_JOBS 5
#define MOST_BATCH 9
#define EPOCHS 3
#define BYTES 1000
#define SCENARIOS 600

/* What a client keeps is in `had`, `epoch` and `mark`. */
typedef struct job {
    hr_taker taker;
    hr_shard_cursor cursor;
    hr_shard shard;
    bool joined;
    uint64_t had[2], got, epoch, mark;
    uint64_t last_round[MOST_ITEMS];
    uint64_t pace; /* it acts in one of so many turns */
} job;

typedef struct town {
    hr_share share;
    uint64_t items, random, made;
    bool stormy;
    job jobs[MOST_JOBS];
    size_t job_count, making_count;
    hr_version *making[1024];
} town;

static void plan(town *self) {
    hr_version *blank = zeroed(1, sizeof *blank);
    for (; hr_share_plan(&self->share, blank); blank = zeroed(1, sizeof *blank)) {
        require(self->making_count < COUNT_OF(self->making));
        self->making[self->making_count++] = blank;
    }
    free(blank);
    for (hr_version *version = NULL; (version = hr_share_collect(&self->share)); free(version))
        assert_true(version->made && !version->claims);
}

static void make_one(town *self) {
    if (!self->making_count)
        return;
    hr_version **chosen = &self->making[random_below(&self->random, self->making_count)];
    hr_share_made(&self->share, *chosen, BYTES);
    *chosen = self->making[--self->making_count];
    self->made++;
}

static void begin(town *self, job *one) {
    require(hr_shard_cursor_init(&one->cursor, one->shard, self->share.settings.free_order,
                                 one->epoch, self->items, one->had));
    assert_int_equal(one->got + one->cursor.due, hr_shard_samples(one->shard, self->items));
    hr_share_begin(&self->share, &one->taker, &one->cursor, one->mark);
}

static void join(town *self, job *one) {
    require(hr_share_join(&self->share, &one->taker, one->shard));
    one->joined = one->taker.asks = true;
    begin(self, one);
}

static void leave(town *self, job *one) {
    hr_share_leave(&self->share, &one->taker);
    hr_shard_cursor_free(&one->cursor);
    one->joined = false;
}

static void take(town *self, job *one) {
    hr_version *batch[MOST_BATCH];
    size_t count = hr_share_take(&self->share, &one->taker, batch);
    assert_true(!count || count == one->shard.batch_size || one->cursor.taken == one->cursor.due);
    for (size_t index = 0; index < count; index++) {
        hr_version *version = batch[index];
        assert_true(version->made && !hr_set_has(one->had, version->item));
        if (!self->share.settings.free_order) {
            assert_int_equal(version->round, one->epoch);
            assert_int_equal(version->item,
                             (one->shard.rank + one->got * one->shard.ranks) % self->items);
        } else if (!self->stormy) { /* no augmentation comes twice */
            assert_true(version->round > one->last_round[version->item]);
        }
        one->last_round[version->item] = version->round;
        hr_set_add(one->had, version->item);
        one->got++;
        one->mark = version->serial < one->mark ? one->mark : version->serial + 1;
        hr_share_release(&self->share, &one->taker, version);
    }
    if (one->cursor.taken < one->cursor.due)
        return;
    one->had[0] = one->had[1] = one->got = 0;
    if (++one->epoch > EPOCHS) {
        leave(self, one);
        return;
    }
    hr_list_remove(&one->cursor.link);
    hr_shard_cursor_free(&one->cursor);
    begin(self, one);
}

/* Returns whether any job has epochs left. */
static bool take_turns(town *self) {
    bool unfinished = false;
    for (job *one = self->jobs; one < self->jobs + self->job_count; one++) {
        unfinished |= one->epoch <= EPOCHS;
        if (one->epoch > EPOCHS || random_below(&self->random, one->pace))
            continue;
        if (!one->joined)
            join(self, one);
        else if (self->stormy && !random_below(&self->random, 30))
            leave(self, one);
        else
            take(self, one);
        plan(self);
    }
    return unfinished;
}

static void run(town *self, hr_share_settings settings) {
    hr_share_init(&self->share, settings, self->items);
    for (size_t index = 0; !self->stormy && index < self->job_count; index++)
        join(self, &self->jobs[index]);
    for (size_t turn = 0; take_turns(self); turn++) {
        require(turn < 1000000);
        make_one(self);
        plan(self);
        /* A batch for each job gets through anyway, and what is being made cannot be stopped. */
        assert_true(self->share.held <=
                    settings.budget +
                        (self->job_count * MOST_BATCH + 4 * settings.workers) * BYTES);
    }
    while (self->making_count)
        make_one(self);
    plan(self);
    assert_int_equal(self->share.held, 0);
    hr_share_clear(&self->share);
}

static void each_job_gets_its_items_once_whatever_happens(void **state) {
    (void)state;
    const uint64_t budgets[] = {1, 10000, 60000, 1 << 30};
    for (uint64_t seed = 0; seed < SCENARIOS; seed++) {
        town self = {.random = hr_scramble(seed), .stormy = seed % 2};
        uint64_t *random = &self.random;
        self.items = 1 + random_below(random, MOST_ITEMS);
        self.job_count = 1 + random_below(random, MOST_JOBS);
        for (job *one = self.jobs; one < self.jobs + self.job_count; one++) {
            uint64_t ranks = 1 + random_below(random, 3);
            *one = (job){.shard = {random_below(random, ranks), ranks,
                                   1 + random_below(random, MOST_BATCH), random_below(random, 2)},
                         .epoch = 1,
                         .pace = 1 + random_below(random, 12)};
        }
        run(&self, (hr_share_settings){.free_order = random_below(random, 2),
                                       .budget = budgets[random_below(random, COUNT_OF(budgets))],
                                       .max_delay = random_below(random, 4),
                                       .seed = seed,
                                       .first_serial = 1,
                                       .workers = 1 + random_below(random, 4)});
    }
}

static void jobs_that_keep_up_cost_no_more_than_one(void **state) {
    (void)state;
    for (int free_order = 0; free_order < 2; free_order++) {
        town self = {.items = MOST_ITEMS, .job_count = MOST_JOBS};
        for (size_t index = 0; index < MOST_JOBS; index++)
            self.jobs[index] = (job){.shard = {0, 1, 3 + index, false}, .epoch = 1, .pace = 2};
        run(&self, (hr_share_settings){free_order, 1 << 30, 2, 0, 1, 2});
        assert_in_range(self.made, EPOCHS * MOST_ITEMS, EPOCHS * MOST_ITEMS * 21 / 20);
    }
}

/* Every hundredth sample is a hundred times as large, and the job never takes a batch. */
static bool work_ends(bool free_order, uint64_t budget) {
    town self = {.items = 5000};
    job *one = self.jobs;
    *one = (job){.shard = {0, 1, 64, false}, .epoch = 1};
    hr_share_init(&self.share, (hr_share_settings){free_order, budget, 0, 0, 1, 8}, self.items);
    self.share.mean_cost = self.share.worst_cost = 0.002;
    require(hr_share_join(&self.share, &one->taker, one->shard) &&
            hr_shard_cursor_init(&one->cursor, one->shard, free_order, 1, self.items, NULL));
    hr_share_begin(&self.share, &one->taker, &one->cursor, 0);
    one->taker.asks = true;
    for (plan(&self); self.making_count && self.made < self.items; plan(&self), self.made++) {
        hr_version *oldest = self.making[0];
        memmove(self.making, self.making + 1, --self.making_count * sizeof(hr_version *));
        hr_share_made(&self.share, oldest, oldest->item % 100 == 99 ? 100 * BYTES : BYTES);
        one->taker.asks = false;
    }
    bool has_ended = !self.making_count;
    leave(&self, one);
    while (self.making_count)
        make_one(&self);
    plan(&self);
    hr_share_clear(&self.share);
    return has_ended;
}

static void work_ends_for_a_paused_job_whose_samples_differ_in_size(void **state) {
    (void)state;
    for (uint64_t budget = 100; budget < 20000; budget += budget / 4)
        assert_true(work_ends(false, budget * BYTES) && work_ends(true, budget * BYTES));
}

static void a_shuffle_is_a_permutation_that_never_changes(void **state) {
    (void)state;
    for (uint64_t count = 1; count < 1200; count += count / 3 + 1) {
        uint64_t seen[20] = {0};
        for (uint64_t place = 0; place < count; place++) {
            uint64_t item = hr_shuffled(place, count, count);
            assert_true(item < count && !hr_set_has(seen, item));
            hr_set_add(seen, item);
        }
    }
    assert_int_equal(hr_shuffled(12345, 1281167, 7), 545168);
}

/* Three workers, whose samples are never interrupted. The second party has work from `start` on,
 * and the result is its share of the time after that. */
static double share_of_second(const double costs[2], double weight, double start) {
    const double tick = 1e-3;
    hr_party parties[2] = {{.weight = 1, .demand = 3}, {.weight = weight}};
    double ends[3] = {0};
    size_t owners[3] = {0};
    double before = 0;
    for (int step = 0; step < 200000; step++) {
        double now = step * tick;
        parties[1].demand = now < start ? 0 : 3;
        before = now < start ? parties[0].worked : before;
        hr_fair_allot(parties, 2, 3);
        assert_int_equal(parties[0].allowed + parties[1].allowed, 3);
        size_t busy[2] = {0};
        for (size_t worker = 0; worker < 3; worker++)
            busy[owners[worker]] += ends[worker] > now;
        for (size_t worker = 0; worker < 3; worker++) {
            if (ends[worker] <= now) {
                owners[worker] = busy[0] >= parties[0].allowed;
                busy[owners[worker]]++;
                ends[worker] = now + costs[owners[worker]];
            }
            parties[owners[worker]].worked += tick;
        }
    }
    return parties[1].worked / (parties[0].worked - before + parties[1].worked);
}

static void time_follows_weights_and_not_costs_or_the_past(void **state) {
    (void)state;
    assert_true(fabs(share_of_second((double[]){0.003, 0.3}, 1, 0) - 0.5) < 0.01);
    assert_true(fabs(share_of_second((double[]){0.1, 0.01}, 9, 0) - 0.9) < 0.01);
    assert_true(fabs(share_of_second((double[]){0.01, 0.1}, 1, 100) - 0.5) < 0.01);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_job_gets_its_items_once_whatever_happens),
        cmocka_unit_test(jobs_that_keep_up_cost_no_more_than_one),
        cmocka_unit_test(work_ends_for_a_paused_job_whose_samples_differ_in_size),
        cmocka_unit_test(a_shuffle_is_a_permutation_that_never_changes),
        cmocka_unit_test(time_follows_weights_and_not_costs_or_the_past),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
