#include "loader/factory.h"

#include "loader/runtime.h"

#include <string.h>

#define LONGEST_PROBLEM 16384

hr_factory hr_factory_open(hr_loader *loader) {
    hr_lock(loader);
    hr_sched_supply_only(loader->sched);
    loader->may_pack = false;
    loader->tolerant = false;
    hr_unlock(loader);
    return (hr_factory){loader->arena.mapping.file, loader->settings.workers,
                        loader->processes != NULL, loader->settings.collation};
}

/* Takes over the batch, which may be NULL. `samples` are its members, if they are made. */
static hr_status order(hr_loader *loader, hr_batch *batch, const hr_product *const *samples,
                       void *owner, hr_error *error) {
    hr_lock(loader);
    if (batch) {
        batch->owner = owner;
        batch->group.made = samples != NULL;
    }
    bool accepted = batch && hr_sched_submit(loader->sched, &batch->group);
    for (size_t index = 0; accepted && samples && index < batch->group.count; index++) {
        hr_item_of(batch->members[index])->stored = samples[index]->stored;
        samples[index]->stored.block->references++;
    }
    if (accepted && !samples)
        hr_readahead_add(loader, &batch->group);
    hr_pump(loader);
    hr_unlock(loader);
    if (accepted)
        return HR_OK;
    hr_batch_release(batch);
    return HR_FAIL(error, HR_ERROR_MEMORY, "no memory to order more work");
}

hr_status hr_factory_order_sample(hr_loader *loader, hr_key key, void *owner, hr_error *error) {
    return order(loader, hr_batch_create(&key, 1), NULL, owner, error);
}

hr_status hr_factory_order_collation(hr_loader *loader, const hr_product *const *samples,
                                     size_t count, uint64_t seed, void *owner, hr_error *error) {
    hr_key *keys = calloc(count + 1, sizeof *keys);
    for (size_t index = 0; keys && index < count; index++)
        keys[index].number = samples[index]->key;
    hr_batch *batch = keys ? hr_batch_create(keys, count) : NULL;
    free(keys);
    if (batch)
        batch->seeds = (hr_seeds){seed, seed};
    return order(loader, batch, samples, owner, error);
}

/* Takes the batch apart. */
static hr_product unpack(hr_loader *loader, hr_batch *batch) {
    hr_item *item = hr_item_of(batch->members[0]);
    for (size_t index = 1; batch->group.failed && item->ticket.state != HR_TICKET_FAILED; index++)
        item = hr_item_of(batch->members[index]);
    hr_stored *result = batch->collated.block ? &batch->collated : &item->stored;
    hr_product product = {.owner = batch->owner,
                          .collated = batch->group.made,
                          .failed = batch->failed || batch->group.failed,
                          .key = item->key.number,
                          .seconds = item->seconds,
                          .stored = *result,
                          .record = hr_stored_reader(result)};
    *result = (hr_stored){0};
    hr_batch_release_records(batch, &loader->arena);
    hr_batch_release(batch);
    return product;
}

hr_status hr_factory_harvest(hr_loader *loader, double timeout, hr_product *products, size_t *count,
                             hr_error *error) {
    hr_lock(loader);
    loader->trainer_asleep = true;
    if (!hr_sched_deliverable(loader->sched) && !loader->failure.status)
        hr_condition_wait(&loader->trainer_wake, &loader->history->lock, hr_now() + timeout);
    loader->trainer_asleep = false;
    hr_status status = loader->failure.status;
    if (status)
        *error = loader->failure;
    size_t room = status ? 0 : *count;
    hr_group *group = NULL;
    for (*count = 0; *count < room && (group = hr_sched_deliver(loader->sched, hr_now()));)
        products[(*count)++] = unpack(loader, hr_batch_of(group));
    hr_pump(loader);
    hr_unlock(loader);
    return status;
}

hr_bytes hr_product_problem(const hr_product *product) {
    hr_reader reader = product->record;
    hr_node node;
    if (product->failed && hr_read(&reader, &node) && node.kind == HR_KIND_TEXT)
        return (hr_bytes){node.array.data,
                          node.count < LONGEST_PROBLEM ? node.count : LONGEST_PROBLEM};
    const char *text = product->failed ? "a worker has failed" : "";
    return (hr_bytes){(const uint8_t *)text, strlen(text)};
}

void hr_factory_discard(hr_loader *loader, hr_product *product) {
    hr_lock(loader);
    hr_stored_release(&loader->arena, &product->stored);
    hr_unlock(loader);
}

void hr_factory_allow(hr_loader *loader, size_t workers) {
    hr_lock(loader);
    hr_sched_allow(loader->sched, workers);
    hr_pump(loader);
    hr_unlock(loader);
}

static double running_for(const hr_worker *worker, double now) {
    return worker->assignment == HR_ASSIGNMENT_NONE ? 0 : now - worker->started;
}

hr_factory_load hr_factory_measure(hr_loader *loader) {
    hr_lock(loader);
    const hr_history *history = loader->history;
    hr_factory_load load = {history->stats.sample_seconds + history->stats.collate_seconds,
                            history->costs.mean, history->costs.worst,
                            hr_storage_lead(&history->costs.storage)};
    double now = hr_now();
    for (size_t index = 0; index < loader->thread_count; index++)
        load.worked += running_for(&loader->threads[index].worker, now);
    for (size_t slot = 0; slot < loader->slots; slot++)
        load.worked += running_for(&loader->processes[slot].worker, now);
    hr_unlock(loader);
    return load;
}
