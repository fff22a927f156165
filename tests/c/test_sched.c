/* The scheduler, on a virtual clock. */
#include <math.h>

#include "sched/order.h"
#include "tests/c/support.h"
#include "tests/c/world.h"

#define MOST_KEYS 2048
#define SCENARIOS 3000

static key_facts facts[MOST_KEYS];

/* Four workers at a little over half load, with samples of 10 ms. */
static scenario ordinary(hr_order order) {
    for (size_t key = 0; key < MOST_KEYS; key++)
        facts[key] = (key_facts){0.01, 1000, HR_OUTCOME_DONE};
    return (scenario){.settings = {order, 4, 64, 1 << 30, 8, .deepen = true},
                      .keys = 800,
                      .batch_size = 8,
                      .epochs = 1,
                      .facts = facts,
                      .step = 0.035,
                      .assemble_cost = 1e-4};
}

static findings run(const scenario *plan) {
    findings found = world_run(plan);
    free(found.batch_of);
    found.batch_of = NULL;
    return found;
}

static double random_cost(uint64_t *random, uint64_t kind) {
    double uniform = (double)(random_below(random, 1000) + 1) / 1000;
    return kind == 0   ? 1e-3
           : kind == 1 ? 2e-5 * uniform + (random_below(random, 100) ? 0 : 0.1)
           : kind == 2 ? 1e-3 / pow(uniform, 0.9)
                       : (uniform < 0.2 ? 0.1 : 5e-3);
}

static scenario random_scenario(uint64_t seed) {
    uint64_t random = hr_scramble(seed);
    const uint64_t delays[] = {0, 1, 2, 5, 64, UINT32_MAX};
    const uint64_t budgets[] = {1, 3000, 20000, 200000, 1 << 30};
    const double times[] = {0, 1e-4, 5e-3, 0.1};
    scenario plan = {.facts = facts, .seed = seed, .epochs = 3, .shuffle = true};
    plan.keys = 1 + random_below(&random, 200);
    plan.batch_size = 1 + random_below(&random, 12);
    plan.step = times[random_below(&random, 4)];
    plan.collate_cost = times[random_below(&random, 3)];
    plan.assemble_cost = times[random_below(&random, 3)];
    plan.unstackable = !random_below(&random, 6);
    plan.abandon_after = random_below(&random, 3) ? 0 : random_below(&random, 8);
    plan.firm_every = random_below(&random, 3) ? 0 : random_below(&random, 8);
    hr_sched_settings *settings = &plan.settings;
    settings->order = (hr_order)random_below(&random, 3);
    settings->workers = 1 + random_below(&random, 9);
    settings->max_delay = delays[random_below(&random, COUNT_OF(delays))];
    settings->memory_budget = budgets[random_below(&random, COUNT_OF(budgets))];
    settings->window = 1 + random_below(&random, 2 * settings->workers);
    settings->deepen = random_below(&random, 2);
    settings->native = !random_below(&random, 3);
    settings->collate = !random_below(&random, 3);
    settings->whole_batches = !settings->native && !random_below(&random, 6);
    settings->tolerant = random_below(&random, 2);
    settings->cores = random_below(&random, 4) ? 0 : 1 + random_below(&random, 3);
    settings->remote = seed % 4 || settings->cores ? 0 : 1 + seed / 4 % 5;
    plan.cpu_share = (double)random_below(&random, 5) / 4;
    plan.guess = (unsigned)random_below(&random, 4);
    plan.mortality = random_below(&random, 4) ? 0 : 20;
    uint64_t kind = random_below(&random, 4);
    bool even = random_below(&random, 2);
    hr_outcome odd = (hr_outcome)random_below(&random, 4);
    if (odd == HR_OUTCOME_IMMOBILE && settings->native)
        odd = HR_OUTCOME_DECLINED;
    for (size_t key = 0; key < plan.keys; key++) {
        facts[key].cost = random_cost(&random, kind);
        facts[key].bytes = even ? 1000 : 1 + random_below(&random, 1000);
        facts[key].outcome = random_below(&random, 10) ? HR_OUTCOME_DONE : odd;
    }
    return plan;
}

/* world_run checks that each key comes once, in time and in order, and that nothing stalls. */
static void promises_hold_in_random_scenarios(void **state) {
    (void)state;
    uint64_t moved = 0;
    size_t confirmed = 0;
    for (uint64_t seed = 0; seed < SCENARIOS; seed++) {
        scenario plan = random_scenario(seed);
        findings found = run(&plan);
        moved += found.moved;
        confirmed += found.confirmed;
        if (!plan.settings.deepen && !plan.settings.cores)
            assert_true(found.widest_window <= plan.settings.window);
        /* The batch in the making, as samples and as a result, and each worker's assignment. */
        uint64_t batch = plan.batch_size * 1000;
        uint64_t assignment =
            plan.settings.whole_batches || plan.settings.collate || plan.unstackable ? batch : 1000;
        bool even = plan.keys > 1 && facts[0].bytes == 1000 && facts[1].bytes == 1000;
        for (size_t key = 0; key < plan.keys; key++)
            assignment = facts[key].outcome == HR_OUTCOME_IMMOBILE ? batch : assignment;
        size_t workers = plan.settings.workers + plan.settings.remote;
        uint64_t limit = plan.settings.memory_budget + 3 * batch + 2 * workers * assignment;
        if (even && found.peak_bytes > limit)
            fail_msg("seed %llu: %llu bytes held, of %llu allowed", (unsigned long long)seed,
                     (unsigned long long)found.peak_bytes, (unsigned long long)limit);
    }
    assert_true(moved > SCENARIOS && confirmed > SCENARIOS);
}

static void bind_batches(scenario *plan) {
    hr_sched_settings *settings = &plan->settings;
    settings->bound = settings->whole_batches = settings->collate = true;
    settings->native = settings->tolerant = false;
    settings->cores = settings->remote = 0;
    settings->order = settings->order == HR_ORDER_STRICT ? HR_ORDER_STRICT : HR_ORDER_BATCHES;
    plan->guess = plan->mortality = 0;
    plan->unstackable = false;
    for (size_t key = 0; key < plan->keys; key++)
        facts[key].outcome = HR_OUTCOME_DONE;
}

/* world_run checks that each worker makes its own batches, in their order. */
static void bound_batches_keep_the_promises(void **state) {
    (void)state;
    uint64_t moved = 0;
    for (uint64_t seed = 0; seed < SCENARIOS / 3; seed++) {
        scenario plan = random_scenario(seed);
        bind_batches(&plan);
        moved += run(&plan).moved;
    }
    assert_true(moved > 0);
}

static void a_bound_worker_gets_as_far_ahead_as_it_stalls(void **state) {
    (void)state;
    scenario plan = ordinary(HR_ORDER_STRICT);
    bind_batches(&plan);
    plan.keys = MOST_KEYS;
    plan.epochs = 2;
    for (size_t key = 500; key < plan.keys; key += 300)
        facts[key].cost = 0.8;
    findings found = run(&plan);
    assert_true(found.idleness < 0.03 && found.widest_window < 80);
    plan.settings.deepen = false;
    assert_true(run(&plan).idleness > 0.2);
}

static void remote_workers_make_up_for_too_few_local_ones(void **state) {
    (void)state;
    for (int whole = 0; whole < 2; whole++) {
        scenario plan = ordinary(HR_ORDER_STRICT);
        plan.settings.workers = 1;
        plan.settings.whole_batches = whole;
        assert_true(run(&plan).idleness > 0.5);
        plan.settings.remote = 3;
        findings found = run(&plan);
        assert_true(found.idleness < 0.03 && found.remote_assignments > 0);
    }
}

static void a_full_queue_stays_within_the_budget(void **state) {
    (void)state;
    scenario plan = ordinary(HR_ORDER_SAMPLES);
    plan.step = 1;
    plan.settings.window = 100;
    plan.settings.memory_budget = 100000;
    findings found = run(&plan);
    assert_in_range(found.peak_bytes, 70000, 100000);
    assert_true(found.idleness < 0.001);
}

static void large_batches_are_held_only_as_far_ahead_as_the_trainer_needs(void **state) {
    (void)state;
    scenario plan = ordinary(HR_ORDER_SAMPLES);
    plan.settings.window = 4;
    plan.settings.memory_budget = UINT64_MAX / 2;
    plan.epochs = 2;
    assert_true(run(&plan).widest_window >= 8);
    for (size_t key = 0; key < MOST_KEYS; key++)
        facts[key].bytes = 10 << 20;
    findings found = run(&plan);
    assert_int_equal(found.widest_window, 4);
    assert_true(found.idleness < 0.01);
}

static void nothing_moves_while_the_trainer_has_batches(void **state) {
    (void)state;
    for (hr_order order = HR_ORDER_BATCHES; order <= HR_ORDER_SAMPLES; order++) {
        scenario plan = ordinary(order);
        plan.step = 1;
        for (size_t key = 20; key < plan.keys; key += 20)
            facts[key].cost = 0.5;
        assert_int_equal(run(&plan).moved, 0);
    }
}

static void a_stuck_sample_is_passed_until_max_delay(void **state) {
    (void)state;
    for (hr_order order = HR_ORDER_STRICT; order <= HR_ORDER_SAMPLES; order++) {
        scenario plan = ordinary(order);
        plan.settings.max_delay = 17;
        facts[42].cost = 1e6;
        findings found = world_run(&plan);
        assert_int_equal(found.batch_of[42], order == HR_ORDER_STRICT ? 5 : 5 + 17);
        /* Only in the order of samples do its batch mates go on without it. */
        assert_int_equal(found.batch_of[43], order == HR_ORDER_BATCHES ? 5 + 17 : 5);
        free(found.batch_of);
    }
}

static void a_stuck_sample_is_passed_under_a_tiny_budget(void **state) {
    (void)state;
    scenario plan = ordinary(HR_ORDER_SAMPLES);
    plan.settings.memory_budget = 1;
    facts[42].cost = 1e6;
    assert_int_equal(run(&plan).longest_delay, 64);
}

/* Batches that cannot be delivered, such as guesses, must not keep the others from being made. */
static void every_other_batch_passes_a_stuck_one(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < SCENARIOS / 10; seed++) {
        uint64_t random = hr_scramble(seed);
        scenario plan = ordinary(seed % 2 ? HR_ORDER_SAMPLES : HR_ORDER_BATCHES);
        plan.keys = 160;
        plan.step = 1e-3 * (double)random_below(&random, 3);
        plan.guess = (unsigned)random_below(&random, 4);
        plan.settings.collate = random_below(&random, 2);
        plan.settings.whole_batches = random_below(&random, 2);
        size_t late = random_below(&random, plan.keys);
        size_t stuck = random_below(&random, plan.keys);
        facts[late].cost = 5;
        facts[stuck].cost = 1e4;
        findings found = world_run(&plan);
        assert_int_equal(found.batch_of[stuck], plan.keys / plan.batch_size - 1);
        free(found.batch_of);
    }
}

static void a_rare_slow_sample_is_hidden_in_strict_order_once_known(void **state) {
    (void)state;
    scenario plan = ordinary(HR_ORDER_STRICT);
    facts[400].cost = facts[790].cost = 1;
    assert_true(run(&plan).idleness > 0.15);
    plan.epochs = 2;
    assert_true(run(&plan).idleness < 0.02);
}

static void known_slow_samples_do_not_gather_at_the_end(void **state) {
    (void)state;
    scenario plan = ordinary(HR_ORDER_SAMPLES);
    plan.step = 0; /* so there is never any slack */
    plan.epochs = 2;
    facts[770].cost = facts[780].cost = 0.5;
    findings found = world_run(&plan);
    assert_true(found.longest_delay <= 1);
    assert_true(found.batch_of[770] < 99 && found.batch_of[780] < 99);
    free(found.batch_of);
}

static void slow_samples_do_not_start_first_on_an_empty_queue(void **state) {
    (void)state;
    scenario plan = ordinary(HR_ORDER_SAMPLES);
    plan.epochs = 2;
    plan.step = 0.1;
    for (size_t key = 0; key < plan.keys; key += 8)
        facts[key].cost = 0.2;
    /* The first batch takes two rounds of fast samples. */
    findings found = run(&plan);
    assert_true(found.first_wait < 0.021);
    assert_true(found.idleness < 0.01);
}

static void cheap_samples_travel_in_chunks_that_a_slow_one_cannot_hold(void **state) {
    (void)state;
    scenario plan = ordinary(HR_ORDER_SAMPLES);
    plan.keys = MOST_KEYS;
    plan.batch_size = 64;
    for (size_t key = 0; key < plan.keys; key++)
        facts[key].cost = key == 300 ? 1e6 : 1e-5;
    findings found = world_run(&plan);
    assert_true(found.assignments < plan.keys / 10);
    assert_int_equal(found.batch_of[300], 31);
    assert_int_equal(found.batch_of[299], 4);
    assert_int_equal(found.batch_of[301], 4);
    free(found.batch_of);
}

static void cheap_samples_are_made_where_they_are_collated(void **state) {
    (void)state;
    scenario plan = ordinary(HR_ORDER_SAMPLES);
    plan.settings.collate = true;
    plan.keys = 403;
    for (size_t key = 0; key < plan.keys; key++)
        facts[key].cost = key == 300 ? 1e6 : 1e-5;
    findings found = world_run(&plan);
    assert_true(found.assignments < 20);
    /* Even the short batch passes the one that is stuck. */
    assert_int_equal(found.batch_of[300], 50);
    free(found.batch_of);
}

static void collation_does_not_queue_behind_slow_samples(void **state) {
    (void)state;
    scenario plan = ordinary(HR_ORDER_SAMPLES);
    plan.settings.workers = 1;
    plan.settings.collate = true;
    plan.keys = 16;
    facts[8].cost = 1e6;
    plan.step = 2e6; /* the trainer waits for the slow sample only if the first batch does */
    assert_true(run(&plan).idleness < 1e-6);
}

static void copying_is_blamed_only_where_more_workers_would_not_help(void **state) {
    (void)state;
    scenario plan = ordinary(HR_ORDER_STRICT);
    plan.step = 1e-3;
    plan.assemble_cost = 0.015; /* of the 20 ms that the workers take for a batch */
    findings found = run(&plan);
    assert_true(found.waits[HR_CAUSE_WORK] > 20 * found.waits[HR_CAUSE_COPYING]);
    plan.assemble_cost = 0.2;
    found = run(&plan);
    assert_true(found.waits[HR_CAUSE_COPYING] > 2 * found.waits[HR_CAUSE_WORK]);
}

static void a_right_guess_hides_the_epochs_start_and_a_wrong_one_does_no_harm(void **state) {
    (void)state;
    for (hr_order order = HR_ORDER_STRICT; order <= HR_ORDER_SAMPLES; order++) {
        scenario plan = ordinary(order);
        plan.shuffle = true;
        plan.epochs = 3;
        plan.settings.collate = true;
        double unaided = run(&plan).first_wait;
        assert_true(unaided > 0.019);
        plan.guess = RIGHT_GUESS;
        assert_true(run(&plan).idleness == 0);
        plan.guess = WRONG_GUESS;
        assert_true(run(&plan).first_wait <= unaided + 0.0101);
    }
}

static void a_sample_too_slow_for_the_window_starts_beyond_it(void **state) {
    (void)state;
    scenario plan = ordinary(HR_ORDER_STRICT);
    plan.keys = MOST_KEYS;
    plan.batch_size = 2;
    plan.step = 0.01;
    plan.epochs = 2;
    facts[1800].cost = 3 * HR_MAX_WINDOW * plan.step;
    findings found = run(&plan);
    assert_true(found.idleness < 0.002);
    /* Only its key is held that far ahead. */
    assert_true(found.peak_bytes < (HR_MAX_WINDOW + 8) * plan.batch_size * 1000);
}

static void a_class_that_is_slow_stays_spread_when_the_loader_cannot_keep_up(void **state) {
    (void)state;
    scenario plan = ordinary(HR_ORDER_SAMPLES);
    plan.settings.workers = 16;
    plan.step = 1e-3;
    plan.epochs = 2;
    for (size_t key = 0; key < plan.keys; key += 5)
        facts[key].cost = 0.6;
    findings found = world_run(&plan);
    size_t tenths[10] = {0};
    for (size_t key = 0; key < plan.keys; key += 5)
        tenths[found.batch_of[key] / 10]++;
    for (size_t tenth = 0; tenth < 10; tenth++)
        assert_in_range(tenths[tenth], 14, 18);
    free(found.batch_of);
}

static scenario sizing_itself(size_t cores) {
    scenario plan = ordinary(HR_ORDER_SAMPLES);
    plan.settings.workers = 64;
    plan.settings.cores = cores;
    plan.settings.window = 2;
    plan.guess = RIGHT_GUESS;
    return plan;
}

static void the_pool_fits_the_trainer_and_the_cores(void **state) {
    (void)state;
    const struct {
        double cpu_share, step, storage;
        size_t least, most;
    } cases[] = {{1, 1e-3, 0, 4, 4},
                 {0.25, 1e-3, 0, 16, 22},
                 {0.01, 4e-3, 0, 20, 30},
                 {0.01, 1, 0, 1, 1},
                 {0.01, 1e-3, 8, 8, 16}};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        scenario plan = sizing_itself(4);
        plan.epochs = 4;
        plan.cpu_share = cases[index].cpu_share;
        plan.step = cases[index].step;
        plan.storage = cases[index].storage;
        assert_in_range(run(&plan).workers, cases[index].least, cases[index].most);
    }
}

static void workers_that_are_slow_to_start_do_not_mislead_the_pool(void **state) {
    (void)state;
    const double start_costs[] = {0.01, 0.03, 0.1};
    for (size_t index = 0; index < COUNT_OF(start_costs); index++) {
        scenario plan = sizing_itself(1);
        plan.epochs = 8;
        plan.cpu_share = 0.01;
        plan.step = 4e-3;
        plan.start_cost = start_costs[index];
        findings found = run(&plan);
        assert_in_range(found.workers, 20, 30);
        assert_in_range(found.born, 20, 36); /* it needs 27 */
    }
}

static void auto_order_stays_strict_on_any_sign(void **state) {
    (void)state;
    for (unsigned bits = 0; bits < 64; bits++) {
        hr_order_signs signs = {bits & 1, bits & 4, bits & 2, bits & 8, bits & 16, bits & 32};
        hr_order expected = bits > 3 || !bits ? HR_ORDER_STRICT
                            : bits & 1        ? HR_ORDER_SAMPLES
                                              : HR_ORDER_BATCHES;
        const char *reason = NULL;
        assert_int_equal(hr_order_choose(&signs, &reason), expected);
        assert_non_null(reason);
    }
}

static void promises_hold_when_samples_are_fetched(void **state) {
    (void)state;
    hr_storage_totals sum = {0};
    for (uint64_t seed = 0; seed < SCENARIOS / 3; seed++) {
        scenario plan = random_scenario(seed);
        uint64_t random = seed;
        plan.latency = random_below(&random, 2) ? 0.03 : 1e-3;
        plan.slow_every = 10 * random_below(&random, 3);
        plan.fault_every = random_below(&random, 4);
        plan.capacity = 5 * random_below(&random, 3);
        plan.outage = random_below(&random, 4) ? 0 : random_below(&random, 300);
        hr_storage_totals fetches = run(&plan).fetches;
        sum.hedges += fetches.hedges;
        sum.retries += fetches.retries;
        sum.failures += fetches.failures;
    }
    assert_true(sum.hedges > 1000 && sum.retries > 1000 && sum.failures > 1000);
}

/* A thousand samples a second, from a store that takes 30 ms, and 750 for one request in fifty. */
static scenario from_a_store(hr_order order) {
    scenario plan = ordinary(order);
    for (size_t key = 0; key < MOST_KEYS; key++)
        facts[key].cost = 1e-3;
    plan.keys = MOST_KEYS;
    plan.step = 0.008;
    plan.epochs = 3;
    plan.guess = RIGHT_GUESS;
    plan.latency = 0.03;
    plan.slow_every = 50;
    return plan;
}

static void latency_is_hidden_for_few_more_requests(void **state) {
    (void)state;
    scenario plan = from_a_store(HR_ORDER_SAMPLES);
    findings found = run(&plan);
    assert_true(found.idleness < 0.02);
    assert_in_range(found.fetches.hedges, 3 * MOST_KEYS / 100, 3 * MOST_KEYS / 25);
    assert_true(fabs(found.fetches.median - 0.03) < 0.003);
    assert_int_equal(found.fetches.retries, 0);
}

static void a_store_that_is_overloaded_is_asked_less(void **state) {
    (void)state;
    scenario plan = from_a_store(HR_ORDER_SAMPLES);
    plan.capacity = 12;
    plan.slow_every = 0;
    findings found = run(&plan);
    assert_in_range(found.fetches.retries, 1, 3 * MOST_KEYS / 10);
    assert_int_equal(found.fetches.failures, 0);
    assert_true(found.idleness < 0.75); /* 0.6 at the store's top rate */
}

static void fetched_bytes_stay_within_the_budget(void **state) {
    (void)state;
    scenario plan = from_a_store(HR_ORDER_STRICT);
    plan.settings.memory_budget = 100000;
    assert_true(run(&plan).peak_bytes <= plan.settings.memory_budget + 8000);
    plan.settings.memory_budget *= 100;
    assert_true(run(&plan).peak_bytes > 200000);
}

static void so_they_do_when_objects_suddenly_get_larger(void **state) {
    (void)state;
    scenario plan = from_a_store(HR_ORDER_STRICT);
    plan.settings.memory_budget = 20000000;
    plan.epochs = 1;
    for (size_t key = MOST_KEYS / 2; key < MOST_KEYS; key++)
        facts[key].bytes = 400000;
    /* The batch in the making may pass it, as samples and as fetched bytes. */
    assert_in_range(run(&plan).peak_bytes, 0,
                    plan.settings.memory_budget + 2 * plan.batch_size * 400000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(promises_hold_in_random_scenarios),
        cmocka_unit_test(promises_hold_when_samples_are_fetched),
        cmocka_unit_test(latency_is_hidden_for_few_more_requests),
        cmocka_unit_test(a_store_that_is_overloaded_is_asked_less),
        cmocka_unit_test(fetched_bytes_stay_within_the_budget),
        cmocka_unit_test(so_they_do_when_objects_suddenly_get_larger),
        cmocka_unit_test(bound_batches_keep_the_promises),
        cmocka_unit_test(a_bound_worker_gets_as_far_ahead_as_it_stalls),
        cmocka_unit_test(remote_workers_make_up_for_too_few_local_ones),
        cmocka_unit_test(a_full_queue_stays_within_the_budget),
        cmocka_unit_test(large_batches_are_held_only_as_far_ahead_as_the_trainer_needs),
        cmocka_unit_test(nothing_moves_while_the_trainer_has_batches),
        cmocka_unit_test(a_stuck_sample_is_passed_until_max_delay),
        cmocka_unit_test(a_stuck_sample_is_passed_under_a_tiny_budget),
        cmocka_unit_test(every_other_batch_passes_a_stuck_one),
        cmocka_unit_test(a_rare_slow_sample_is_hidden_in_strict_order_once_known),
        cmocka_unit_test(known_slow_samples_do_not_gather_at_the_end),
        cmocka_unit_test(slow_samples_do_not_start_first_on_an_empty_queue),
        cmocka_unit_test(cheap_samples_travel_in_chunks_that_a_slow_one_cannot_hold),
        cmocka_unit_test(cheap_samples_are_made_where_they_are_collated),
        cmocka_unit_test(collation_does_not_queue_behind_slow_samples),
        cmocka_unit_test(copying_is_blamed_only_where_more_workers_would_not_help),
        cmocka_unit_test(a_right_guess_hides_the_epochs_start_and_a_wrong_one_does_no_harm),
        cmocka_unit_test(a_sample_too_slow_for_the_window_starts_beyond_it),
        cmocka_unit_test(a_class_that_is_slow_stays_spread_when_the_loader_cannot_keep_up),
        cmocka_unit_test(the_pool_fits_the_trainer_and_the_cores),
        cmocka_unit_test(workers_that_are_slow_to_start_do_not_mislead_the_pool),
        cmocka_unit_test(auto_order_stays_strict_on_any_sign),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
