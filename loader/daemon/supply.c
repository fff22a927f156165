/* Between a dataset's share and its loader: ordering samples, and taking them in. */
#include <string.h>

#include "loader/daemon/state.h"

#define HARVEST_AT_ONCE 256
#define BUSY_SECONDS 0.02
#define IDLE_SECONDS 0.2
#define BALANCE_SECONDS 2e-3
#define MOST_REPLACEMENTS 32

static uint64_t bytes_of(const hr_good *good) {
    return hr_arena_align(good->product.record.size) + sizeof *good;
}

static void order(hr_dataset *dataset, hr_good *good) {
    const hr_version *version = &good->version;
    uint64_t count = good->round->keys.count;
    uint64_t seed = hr_mix(dataset->daemon->settings.seed, version->round);
    uint64_t item = version->item;
    if (dataset->served.shuffled && !dataset->served.free_order)
        item = hr_shuffled(item, count, seed);
    seed = hr_mix(seed, item);
    if (good->replacements)
        item = (item + 1 + hr_shuffled(good->replacements - 1, count - 1, seed)) % count;
    hr_key key = hr_round_key(good->round, item);
    key.seeds = (hr_seeds){seed, seed};
    good->key = key.number;
    hr_error error;
    if (hr_kept_find(dataset, good))
        hr_share_made(&dataset->share, &good->version, bytes_of(good));
    else if (hr_factory_order_sample(dataset->served.loader, key, good, &error))
        hr_daemon_fail(dataset->daemon, &error);
}

static void order_more(hr_dataset *dataset) {
    while (dataset->blank || (dataset->blank = calloc(1, sizeof *dataset->blank))) {
        hr_good *good = dataset->blank;
        hr_shard_cursor *cursor = hr_share_plan(&dataset->share, &good->version);
        if (!cursor)
            return;
        dataset->blank = NULL;
        good->round = HR_OWNER(cursor, hr_job_epoch, cursor)->round;
        good->round->references++;
        order(dataset, good);
    }
    hr_daemon_fail(dataset->daemon, &(hr_error){HR_ERROR_MEMORY, "no memory for a sample"});
}

void hr_tidy(hr_dataset *dataset) {
    for (hr_version *version = NULL; (version = hr_share_collect(&dataset->share));) {
        hr_good *good = hr_good_of(version);
        if (!dataset->daemon->stopping && !good->is_kept)
            hr_factory_discard(dataset->served.loader, &good->product);
        hr_round_release(good->round);
        free(good);
    }
}

static void balance(hr_daemon *daemon) {
    bool due = hr_now() >= daemon->balanced_at + BALANCE_SECONDS;
    for (size_t index = 0; index < daemon->dataset_count; index++) {
        const hr_dataset *dataset = daemon->datasets[index];
        size_t demand = dataset->share.making + dataset->collating;
        demand = demand < dataset->factory.workers ? demand : dataset->factory.workers;
        due |= demand != daemon->parties[index].demand;
        daemon->parties[index].demand = demand;
    }
    if (!due)
        return;
    daemon->balanced_at = hr_now();
    for (size_t index = 0; index < daemon->dataset_count; index++) {
        hr_dataset *dataset = daemon->datasets[index];
        hr_factory_load load = hr_factory_measure(dataset->served.loader);
        daemon->parties[index].worked = load.worked;
        dataset->share.mean_cost = load.mean_cost;
        dataset->share.worst_cost = load.worst_cost;
        dataset->share.fetch_seconds = load.fetch_seconds;
    }
    hr_fair_allot(daemon->parties, daemon->dataset_count, daemon->workers);
    for (size_t index = 0; daemon->dataset_count > 1 && index < daemon->dataset_count; index++) {
        hr_dataset *dataset = daemon->datasets[index];
        if (dataset->allowed != daemon->parties[index].allowed)
            hr_factory_allow(dataset->served.loader, daemon->parties[index].allowed);
        dataset->allowed = daemon->parties[index].allowed;
    }
}

void hr_supply(hr_dataset *dataset) {
    hr_daemon *daemon = dataset->daemon;
    if (!daemon->released || daemon->stopping || daemon->failure.status)
        return;
    /* Claims may complete a batch, and a batch makes room for claims. */
    for (bool packed = true; packed;) {
        order_more(dataset);
        packed = false;
        HR_LIST_EACH (link, &dataset->share.takers)
            packed |= hr_pack(HR_OWNER(link, hr_connection, taker.link));
    }
    hr_tidy(dataset);
    balance(daemon);
}

static void take_in(hr_dataset *dataset, hr_product *product) {
    hr_good *good = product->owner;
    dataset->made++;
    dataset->failed += product->failed;
    if (product->failed && hr_may_complain(dataset->daemon)) {
        hr_bytes text = hr_product_problem(product);
        const uint8_t *end = memchr(text.data, '\n', text.size); /* a traceback follows */
        hr_log("%s: %.*s", dataset->name, (int)(end ? (size_t)(end - text.data) : text.size),
               (const char *)text.data);
    }
    good->has_failed |= product->failed;
    if (product->failed && dataset->served.on_error == HR_ON_ERROR_REPLACE &&
        good->replacements < MOST_REPLACEMENTS &&
        good->replacements + 1 < good->round->keys.count) {
        hr_factory_discard(dataset->served.loader, product);
        good->replacements++;
        order(dataset, good);
        return;
    }
    good->product = *product;
    hr_kept_offer(dataset, good, bytes_of(good));
    hr_share_made(&dataset->share, &good->version, bytes_of(good));
}

void *hr_harvest(void *argument) {
    hr_dataset *dataset = argument;
    hr_daemon *daemon = dataset->daemon;
    hr_product products[HARVEST_AT_ONCE];
    hr_thread_be_patient();
    pthread_mutex_lock(&daemon->lock);
    while (!daemon->stopping && !daemon->failure.status) {
        /* Workers are divided anew even while no sample ends. */
        double seconds = dataset->share.making ? BUSY_SECONDS : IDLE_SECONDS;
        pthread_mutex_unlock(&daemon->lock);
        size_t count = HARVEST_AT_ONCE;
        hr_error error;
        hr_status status =
            hr_factory_harvest(dataset->served.loader, seconds, products, &count, &error);
        pthread_mutex_lock(&daemon->lock);
        if (status)
            hr_daemon_fail(daemon, &error);
        for (hr_product *product = products; product < products + count; product++)
            if (product->collated)
                hr_outgoing_batch_collated(dataset, product);
            else
                take_in(dataset, product);
        hr_supply(dataset);
    }
    pthread_mutex_unlock(&daemon->lock);
    return NULL;
}
