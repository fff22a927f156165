#include "loader/history.h"

#include <stdlib.h>
#include <string.h>

hr_history *hr_history_create(uint64_t key_count) {
    hr_history *history = calloc(1, sizeof *history);
    if (!history || pthread_mutex_init(&history->lock, NULL)) {
        free(history);
        return NULL;
    }
    atomic_init(&history->references, 1);
    history->key_count = key_count;
    hr_costs_init(&history->costs, key_count);
    return history;
}

hr_history *hr_history_retain(hr_history *history) {
    atomic_fetch_add(&history->references, 1);
    return history;
}

void hr_history_release(hr_history *history) {
    if (!history || atomic_fetch_sub(&history->references, 1) > 1)
        return;
    for (size_t index = 0; index < history->stats.slowest_count; index++)
        free((void *)history->slowest[index].name);
    hr_costs_free(&history->costs);
    free(history->journal);
    pthread_mutex_destroy(&history->lock);
    free(history);
}

bool hr_key_copy_name(hr_key key, void **copy) {
    *copy = key.name_size ? malloc(key.name_size) : NULL;
    if (*copy)
        memcpy(*copy, key.name, key.name_size);
    return *copy || !key.name_size;
}

/* A key is listed once, with its longest time. */
static void rank(hr_history *history, hr_key key, double seconds) {
    hr_slow_sample *list = history->stats.slowest;
    size_t count = history->stats.slowest_count;
    if (count == HR_SLOWEST && seconds <= list[count - 1].seconds)
        return;
    size_t place = 0;
    while (place < count && place + 1 < HR_SLOWEST && list[place].key != key.number)
        place++;
    void *name = NULL;
    if ((place < count && seconds <= list[place].seconds) || !hr_key_copy_name(key, &name))
        return;
    if (place == count)
        history->stats.slowest_count++;
    else
        free((void *)history->slowest[place].name);
    for (; place && list[place - 1].seconds < seconds; place--) {
        list[place] = list[place - 1];
        history->slowest[place] = history->slowest[place - 1];
    }
    list[place] = (hr_slow_sample){key.number, seconds};
    history->slowest[place] =
        (hr_key){.number = key.number, .name = name, .name_size = key.name_size};
}

double hr_history_observe(hr_history *history, hr_key key, hr_spent spent) {
    hr_cost cost = {spent.wall - spent.stolen, spent.cpu, spent.queued};
    history->stats.stolen_seconds += spent.stolen;
    hr_costs_observe(&history->costs, key.number, cost);
    history->stats.sample_seconds += cost.wall;
    history->stats.sample_cpu_seconds += cost.cpu;
    rank(history, key, cost.wall);
    hr_journal_sample(history->journal, cost, history->costs.median);
    return cost.wall;
}

hr_stats hr_history_stats(const hr_history *history) {
    hr_stats stats = history->stats;
    stats.mean = history->costs.mean;
    stats.median = history->costs.median;
    stats.p90 = history->costs.p90;
    stats.p99 = history->costs.p99;
    return stats;
}

hr_status hr_history_read(hr_history *history, hr_stats *stats, void *names[HR_SLOWEST],
                          size_t name_sizes[HR_SLOWEST]) {
    bool copied = true;
    pthread_mutex_lock(&history->lock);
    *stats = hr_history_stats(history);
    for (size_t index = 0; index < HR_SLOWEST; index++) {
        copied &= hr_key_copy_name(history->slowest[index], &names[index]);
        name_sizes[index] = history->slowest[index].name_size;
    }
    pthread_mutex_unlock(&history->lock);
    return copied ? HR_OK : HR_ERROR_MEMORY;
}

bool hr_history_keep_journal(hr_history *history) {
    return (history->journal = calloc(1, sizeof *history->journal)) != NULL;
}

hr_journal *hr_history_copy_journal(hr_history *history) {
    hr_journal *copy = history->journal ? malloc(sizeof *copy) : NULL;
    pthread_mutex_lock(&history->lock);
    if (copy)
        *copy = *history->journal;
    pthread_mutex_unlock(&history->lock);
    return copy;
}

void hr_history_charge(hr_history *history, hr_cause cause, double since) {
    double seconds = hr_now() - since;
    pthread_mutex_lock(&history->lock);
    hr_journal_wait(history->journal, cause, since, seconds);
    pthread_mutex_unlock(&history->lock);
}

void hr_history_note_own_batch(hr_history *history, double since, double started, double cpu,
                               uint64_t samples, bool has_slept) {
    double now = hr_now();
    double seconds = now - started;
    hr_spent spent = {.wall = seconds, .cpu = cpu < seconds ? cpu : seconds};
    spent.queued = has_slept ? 0 : seconds - spent.cpu;
    pthread_mutex_lock(&history->lock);
    (void)hr_history_observe(history, (hr_key){.number = -1}, spent);
    hr_journal_wait(history->journal, HR_CAUSE_WORK, started, seconds);
    history->stats.batches++;
    history->stats.samples += samples;
    history->stats.waited += seconds;
    history->stats.elapsed += now - since;
    pthread_mutex_unlock(&history->lock);
}

void hr_history_note_epoch(hr_history *history) {
    pthread_mutex_lock(&history->lock);
    history->stats.epochs++;
    pthread_mutex_unlock(&history->lock);
}

bool hr_history_export(hr_history *history, hr_cost_states *copy) {
    pthread_mutex_lock(&history->lock);
    const hr_keytable *table = &history->costs.keys;
    *copy = (hr_cost_states){.dense = table->dense ? table->dense_count : 0,
                             .sparse = table->sparse_count};
    copy->states = calloc(copy->dense + copy->sparse + 1, sizeof *copy->states);
    copy->keys = calloc(copy->sparse + 1, sizeof *copy->keys);
    bool copied = copy->states && copy->keys;
    if (copied && table->dense)
        memcpy(copy->states, table->dense, copy->dense * sizeof *copy->states);
    if (copied)
        hr_keytable_list_sparse(table, copy->keys, copy->states + copy->dense);
    pthread_mutex_unlock(&history->lock);
    return copied;
}

bool hr_history_restore(hr_history *history, const int64_t *keys, const uint32_t *states,
                        size_t length) {
    pthread_mutex_lock(&history->lock);
    bool restored = hr_costs_restore(&history->costs, keys, states, length);
    pthread_mutex_unlock(&history->lock);
    return restored;
}

hr_storage_totals hr_history_fetches(hr_history *history) {
    pthread_mutex_lock(&history->lock);
    hr_storage_totals totals = history->costs.storage.totals;
    pthread_mutex_unlock(&history->lock);
    return totals;
}
