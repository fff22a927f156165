/* The cost model and the containers beneath it. */
#include <math.h>

#include "sched/cost.h"
#include "sched/heap.h"
#include "tests/c/support.h"

static void assert_near(double value, double expected, double share) {
    if (fabs(value - expected) > share * expected)
        fail_msg("%g is not within %g of %g", value, share, expected);
}

static void costs_are_remembered_for_any_key_and_scale(void **state) {
    (void)state;
    const int64_t keys[] = {0, 99, 100, -1, INT64_MIN, INT64_MAX};
    const double times[] = {1e-7, 3e-5, 0.002, 0.6, 10, 900};
    hr_costs costs;
    hr_costs_init(&costs, 100);
    for (size_t index = 0; index < COUNT_OF(keys); index++)
        hr_costs_observe(&costs, keys[index], (hr_cost){times[index], times[index] / 4, 0});
    hr_cost cost;
    for (size_t index = 0; index < COUNT_OF(keys); index++) {
        assert_true(hr_costs_predict(&costs, keys[index], &cost));
        assert_near(cost.wall, times[index], 0.001);
        assert_near(cost.cpu, times[index] / 4, 0.001);
    }
    assert_false(hr_costs_predict(&costs, 7, &cost));
    assert_true(cost.wall == costs.median);
    const double absurd[] = {NAN, INFINITY, -1, 0};
    for (size_t index = 0; index < COUNT_OF(absurd); index++) {
        hr_costs_observe(&costs, 7, (hr_cost){absurd[index], absurd[index], 0});
        assert_true(hr_costs_predict(&costs, 7, &cost) && isfinite(cost.wall + costs.mean));
    }
    hr_costs_free(&costs);
}

static void slow_means_clearly_above_the_rest(void **state) {
    (void)state;
    hr_costs costs;
    hr_costs_init(&costs, 0);
    for (int64_t key = 0; key < 1000; key++)
        hr_costs_observe(&costs, key, (hr_cost){0.005 + 1e-5 * (double)(key % 100), 0, 0});
    assert_true(costs.slow_above > 0.006 && costs.slow_share == 0);
    hr_costs_free(&costs);

    hr_costs_init(&costs, 0);
    for (int64_t key = 0; key < 5000; key++)
        hr_costs_observe(&costs, key, (hr_cost){key % 5 ? 0.005 : 0.1, 0, 0});
    assert_true(costs.slow_above > 0.005 && costs.slow_above < 0.1);
    assert_near(costs.mean, 0.024, 0.01);
    assert_near(costs.slow_share, 20.0 / 24, 0.01);

    /* When nearly everything qualifies, the bar moves up to the 90th percentile. */
    for (int64_t key = 0; key < 256; key++)
        hr_costs_observe(&costs, key, (hr_cost){0.02, 0, 0});
    assert_true(costs.slow_above > 0.02);
    hr_costs_free(&costs);
}

static void an_old_outlier_is_forgotten(void **state) {
    (void)state;
    hr_costs costs;
    hr_costs_init(&costs, 10);
    hr_costs_observe(&costs, 0, (hr_cost){50, 0, 0});
    for (int count = 0; count < 200000; count++) {
        hr_costs_observe(&costs, 1, (hr_cost){0.001, 0, 0});
        if (count == 50000)
            assert_near(costs.worst, 50, 0.001);
    }
    assert_near(costs.worst, 0.001, 0.001);
    hr_costs_free(&costs);
}

static void visit_all(hr_costs *costs, double (*cost)(int64_t key, uint64_t *random),
                      double scale) {
    static uint64_t random;
    for (int64_t key = 0; key < 2000; key++)
        hr_costs_observe(costs, key, (hr_cost){.wall = scale * cost(key, &random)});
}

static double by_key(int64_t key, uint64_t *random) {
    (void)random;
    return key % 10 ? 0.002 : 0.1;
}

static double by_chance(int64_t key, uint64_t *random) {
    return by_key((int64_t)random_below(random, 10) + key, random);
}

static void a_keys_past_counts_as_far_as_it_has_held_true(void **state) {
    (void)state;
    hr_costs costs;
    hr_cost cost;
    hr_costs_init(&costs, 2000);
    for (int epoch = 0; epoch < 3; epoch++)
        visit_all(&costs, by_chance, 1);
    for (int64_t key = 0; key < 2000; key++)
        assert_true(hr_costs_predict(&costs, key, &cost) && cost.wall < 0.02);
    assert_true(costs.doubt > 0.9);

    for (int epoch = 0; epoch < 6; epoch++)
        visit_all(&costs, by_key, 1);
    assert_true(hr_costs_predict(&costs, 10, &cost) && costs.doubt < 0.1);
    assert_near(cost.wall, 0.1, 0.1);

    /* Everything becomes dearer. The last key is predicted so before it is met again. */
    for (int64_t key = 0; key < 1990; key++)
        hr_costs_observe(&costs, key, (hr_cost){.wall = 3 * by_key(key, NULL)});
    assert_true(hr_costs_predict(&costs, 1990, &cost) && cost.wall > 0.2);
    assert_near(costs.median, 0.006, 0.05);
    hr_costs_free(&costs);
}

static void the_table_of_sparse_keys_is_bounded(void **state) {
    (void)state;
    hr_keytable table;
    hr_keytable_init(&table, UINT64_MAX);
    for (uint32_t key = 0; key < HR_KEYTABLE_MAX_SPARSE; key++) {
        uint32_t *slot = hr_keytable_slot(&table, -(int64_t)key);
        require(slot);
        *slot = key;
    }
    assert_null(hr_keytable_slot(&table, 1));
    assert_non_null(hr_keytable_slot(&table, -12345));
    assert_int_equal(hr_keytable_get(&table, -12345), 12345);
    assert_int_equal(hr_keytable_get(&table, 1), 0);
    hr_keytable_clear(&table);
    assert_int_equal(hr_keytable_get(&table, -12345), 0);
}

static void the_heap_always_shows_its_least_node(void **state) {
    (void)state;
    hr_heap_node nodes[50] = {0};
    hr_heap heap = {0};
    require(hr_heap_reserve(&heap, COUNT_OF(nodes)));
    uint64_t random = 1;
    for (int turn = 0; turn < 20000; turn++) {
        hr_heap_node *node = &nodes[random_below(&random, COUNT_OF(nodes))];
        if (node->place)
            hr_heap_remove(&heap, node);
        else
            hr_heap_insert(&heap, node, (double)random_below(&random, 100));
        double least = INFINITY;
        for (size_t index = 0; index < COUNT_OF(nodes); index++)
            least = nodes[index].place ? fmin(least, nodes[index].key) : least;
        assert_true(least == (heap.count ? hr_heap_top(&heap)->key : INFINITY));
    }
    hr_heap_free(&heap);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(costs_are_remembered_for_any_key_and_scale),
        cmocka_unit_test(slow_means_clearly_above_the_rest),
        cmocka_unit_test(an_old_outlier_is_forgotten),
        cmocka_unit_test(a_keys_past_counts_as_far_as_it_has_held_true),
        cmocka_unit_test(the_table_of_sparse_keys_is_bounded),
        cmocka_unit_test(the_heap_always_shows_its_least_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
