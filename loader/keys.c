/* Keys on their way in: their seeds, their batches, and guesses at those of the next epoch. */
#include "loader/runtime.h"

/* Values of a seed's last part that no repeat count reaches. */
#define COLLATE_STREAM UINT64_MAX
#define POSITION_STREAM ((uint64_t)1 << 32)

static uint64_t make_seed(const hr_loader *loader, uint64_t base, uint64_t epoch, uint64_t subject,
                          uint64_t stream) {
    const uint64_t parts[] = {base, loader->settings.rank, epoch, subject, stream};
    uint64_t seed = 0;
    for (size_t index = 0; index < sizeof parts / sizeof parts[0]; index++)
        seed = hr_mix(seed, parts[index]);
    return seed;
}

static hr_seeds make_seeds(const hr_loader *loader, uint64_t epoch, uint64_t subject,
                           uint64_t stream, uint64_t place) {
    uint64_t usual = make_seed(loader, loader->seed, epoch, subject,
                               loader->seeding == HR_SEEDING_BY_PLACE ? place : stream);
    bool is_same = loader->seeding == HR_SEEDING_BY_KEY;
    return (hr_seeds){usual, is_same ? usual : make_seed(loader, 0, epoch, subject, place)};
}

hr_seeds hr_loader_collate_seeds(const hr_loader *loader, uint64_t number) {
    return make_seeds(loader, loader->epoch, number, COLLATE_STREAM, COLLATE_STREAM);
}

void hr_loader_draw(hr_loader *loader, hr_key *keys, size_t count) {
    for (hr_key *key = keys; key < keys + count; key++) {
        /* Where repeats cannot be counted, the position is as unique and as repeatable. */
        uint32_t *repeats = hr_keytable_slot(&loader->repeats, key->number);
        key->position = loader->positions++;
        uint64_t place = POSITION_STREAM + key->position;
        key->seeds = make_seeds(loader, loader->epoch, (uint64_t)key->number,
                                repeats ? (*repeats)++ : place, place);
    }
}

size_t hr_loader_wanted(hr_loader *loader) {
    hr_lock(loader);
    size_t wanted = hr_sched_wanted(loader->sched);
    hr_unlock(loader);
    return wanted;
}

static bool are_same(hr_seeds first, hr_seeds second) {
    return first.usual == second.usual && first.fixed == second.fixed;
}

static bool is_right(const hr_ticket *guess, const hr_ticket *real) {
    const hr_key *key = &hr_item_of(real)->key;
    return guess->key == key->number && are_same(hr_item_of(guess)->key.seeds, key->seeds) &&
           !key->name_size;
}

/* False if the next guess is of no use for this batch. */
static bool confirm(hr_loader *loader, hr_batch *batch) {
    hr_group *guess = hr_sched_next_guess(loader->sched);
    if (!guess || guess->count != batch->group.count ||
        !are_same(hr_batch_of(guess)->seeds, batch->seeds))
        return false;
    size_t right = 0;
    for (size_t index = 0; index < guess->count; index++) {
        right += is_right(guess->members[index], batch->members[index]);
        hr_item_of(guess->members[index])->key.position = hr_batch_position(batch, index);
    }
    if (right < guess->count && !(right && guess->kept_open && guess->stage == HR_STAGE_OPEN))
        return false;
    hr_sched_confirm(loader->sched, &batch->group, is_right);
    return true;
}

/* Takes over the batch, which may be NULL. */
static hr_status hand_in(hr_loader *loader, hr_batch *batch, size_t count, bool guessed,
                         hr_error *error) {
    hr_lock(loader);
    if (batch)
        hr_readahead_add(loader, &batch->group);
    bool accepted = batch && (guessed ? hr_sched_guess(loader->sched, &batch->group)
                                      : confirm(loader, batch) ||
                                            hr_sched_submit(loader->sched, &batch->group));
    loader->submitted += accepted && !guessed;
    hr_pump(loader);
    hr_unlock(loader);
    if (accepted)
        return HR_OK;
    hr_batch_release(batch);
    return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a batch of %zu keys", count);
}

hr_status hr_loader_submit_keys(hr_loader *loader, const hr_submission *submission,
                                hr_error *error) {
    size_t count = submission->count;
    if (!loader->epoch || (!count && !loader->processes))
        return HR_FAIL(error, HR_ERROR_ARGUMENT,
                       loader->epoch ? "a batch needs a key" : "no epoch has begun");
    if (loader->bound && submission->slot >= loader->settings.workers)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "there is no worker %zu", submission->slot);
    hr_batch *batch = hr_batch_create(submission->keys, count);
    if (batch) {
        batch->number = submission->number;
        batch->seeds = hr_loader_collate_seeds(loader, submission->number);
        batch->group.firm = submission->firm;
        batch->group.maker = loader->bound ? &loader->processes[submission->slot].worker : NULL;
        for (size_t index = 0; submission->lateness && index < count; index++)
            batch->members[index]->lateness = submission->lateness[index];
    }
    return hand_in(loader, batch, count, false, error);
}

hr_status hr_loader_guess(hr_loader *loader, hr_key *keys, size_t count, uint64_t number,
                          bool loose, hr_error *error) {
    /* A key that is drawn twice gets another seed the second time, and so proves wrong. */
    for (hr_key *key = keys; key < keys + count; key++)
        key->seeds = make_seeds(loader, loader->epoch + 1, (uint64_t)key->number, 0,
                                POSITION_STREAM + loader->guessed_positions++);
    hr_batch *batch = hr_batch_create(keys, count);
    if (batch) {
        batch->number = number;
        batch->seeds =
            make_seeds(loader, loader->epoch + 1, number, COLLATE_STREAM, COLLATE_STREAM);
        batch->group.kept_open = loose;
    }
    return hand_in(loader, batch, count, true, error);
}

hr_status hr_loader_submit(hr_loader *loader, const int64_t *keys, size_t count, hr_error *error) {
    hr_key *plain = calloc(count ? count : 1, sizeof *plain);
    if (!plain)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a batch of %zu keys", count);
    for (size_t index = 0; index < count; index++)
        plain[index].number = keys[index];
    hr_loader_draw(loader, plain, count);
    hr_status status = hr_loader_submit_keys(
        loader, &(hr_submission){.keys = plain, .count = count, .number = loader->submitted},
        error);
    free(plain);
    return status;
}

void hr_loader_end_of_keys(hr_loader *loader) {
    hr_lock(loader);
    hr_sched_end_of_keys(loader->sched);
    hr_pump(loader);
    hr_unlock(loader);
}
