/* Lists of keys, and asking the daemon's owner for those that a sampler draws. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "loader/daemon/state.h"

/* NULL for NULL. `*failed` is set if memory is short. */
static void *duplicate(const void *data, size_t size, bool *failed) {
    void *copy = data ? malloc(size + 1) : NULL;
    *failed |= data && !copy;
    return copy ? memcpy(copy, data, size) : NULL;
}

static bool set_keys(hr_round *round, hr_key_list keys) {
    bool failed = false;
    size_t size = keys.count * sizeof(uint64_t); /* they are in memory, so it cannot overflow */
    size_t names = keys.ends && keys.count ? keys.ends[keys.count - 1] : 0;
    round->keys =
        (hr_key_list){keys.count, duplicate(keys.numbers, size, &failed),
                      duplicate(keys.ends, size, &failed), duplicate(keys.names, names, &failed)};
    round->checksum = hr_mix(0, keys.count);
    for (uint64_t item = 0; keys.numbers && item < keys.count; item++)
        round->checksum = hr_mix(round->checksum, (uint64_t)keys.numbers[item]);
    round->checksum |= 1; /* 0 stands for none */
    return !failed;
}

static hr_round *new_round(uint64_t epoch) {
    hr_round *round = calloc(1, sizeof *round);
    if (round) {
        *round = (hr_round){.epoch = epoch, .references = 1};
        hr_list_init(&round->link);
    }
    return round;
}

hr_round *hr_round_create(hr_key_list keys) {
    hr_round *round = new_round(0);
    if (round && set_keys(round, keys))
        return round;
    hr_round_release(round);
    return NULL;
}

void hr_round_release(hr_round *round) {
    if (!round || --round->references)
        return;
    hr_list_remove(&round->link);
    free((void *)round->keys.numbers);
    free((void *)round->keys.ends);
    free((void *)round->keys.names);
    free(round);
}

hr_key hr_round_key(const hr_round *round, uint64_t item) {
    const hr_key_list *keys = &round->keys;
    hr_key key = {.number = keys->numbers ? keys->numbers[item] : (int64_t)item, .position = item};
    if (keys->ends) {
        uint64_t start = item ? keys->ends[item - 1] : 0;
        key.name = keys->names + start;
        key.name_size = keys->ends[item] - start;
    }
    return key;
}

static hr_round *find_round(const hr_dataset *dataset, uint64_t epoch) {
    HR_LIST_EACH (link, &dataset->rounds)
        if (HR_OWNER(link, hr_round, link)->epoch == epoch)
            return HR_OWNER(link, hr_round, link);
    return NULL;
}

hr_status hr_round_for(hr_dataset *dataset, uint64_t epoch, hr_round **round, hr_error *error) {
    hr_daemon *daemon = dataset->daemon;
    hr_round *found = dataset->served.drawn ? find_round(dataset, epoch) : dataset->own_round;
    if (found) {
        found->references++;
    } else if ((found = new_round(epoch))) {
        hr_list_append(&dataset->rounds, &found->link);
        pthread_cond_broadcast(&daemon->changed);
    } else {
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for an epoch");
    }
    *round = found;
    while (dataset->served.drawn && !found->known && !daemon->stopping)
        hr_condition_wait(&daemon->changed, &daemon->lock, INFINITY);
    if (daemon->stopping)
        return HR_FAIL(error, HR_ERROR_SYSTEM, "the daemon is stopping");
    if (found->problem.status)
        *error = found->problem;
    return found->problem.status;
}

static hr_round *find_request(const hr_daemon *daemon, hr_draw_request *request) {
    for (size_t index = 0; index < daemon->dataset_count; index++) {
        HR_LIST_EACH (link, &daemon->datasets[index]->rounds) {
            hr_round *round = HR_OWNER(link, hr_round, link);
            *request = (hr_draw_request){index, round->epoch};
            if (!round->is_asked_for)
                return round;
        }
    }
    return NULL;
}

hr_status hr_daemon_wait(hr_daemon *daemon, double timeout, hr_draw_request *request,
                         hr_error *error) {
    pthread_mutex_lock(&daemon->lock);
    if (!daemon->failure.status && !find_request(daemon, request))
        hr_condition_wait(&daemon->changed, &daemon->lock, hr_now() + timeout);
    hr_status status = daemon->failure.status;
    hr_round *round = find_request(daemon, request);
    if (status)
        *error = daemon->failure;
    else if (round)
        round->is_asked_for = true;
    else
        status = HR_AGAIN;
    pthread_mutex_unlock(&daemon->lock);
    return status;
}

void hr_daemon_give(hr_daemon *daemon, hr_draw_request request, hr_key_list keys,
                    const char *problem) {
    pthread_mutex_lock(&daemon->lock);
    hr_round *round = request.dataset < daemon->dataset_count
                          ? find_round(daemon->datasets[request.dataset], request.epoch)
                          : NULL;
    if (round && !round->known) {
        if (problem || keys.count > HR_MAX_ITEMS)
            hr_error_set(&round->problem, HR_ERROR_ARGUMENT,
                         "the sampler has failed in epoch %" PRIu64 ": %s", round->epoch,
                         problem ? problem : "it draws more than 2^32 keys");
        else if (!set_keys(round, keys))
            hr_error_set(&round->problem, HR_ERROR_MEMORY, "no memory for an epoch's keys");
        round->known = true;
    }
    pthread_cond_broadcast(&daemon->changed);
    pthread_mutex_unlock(&daemon->lock);
}
