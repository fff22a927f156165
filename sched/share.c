#include "sched/share.h"

#include <math.h>
#include <stdlib.h>

#include "sched/state.h"

#define LEAST_BATCHES_AHEAD 8
#define DEPTH_MARGIN 2.0
/* The queue for the workers is long enough for chunks, and so short that a new job waits little. */
#define QUEUED_SECONDS 0.05
#define LEAST_QUEUED 4 /* for each worker */

typedef struct hr_claim {
    hr_version *version;
    hr_shard_cursor *cursor;
    uint64_t home;  /* the batch of its epoch that it was claimed for */
    uint64_t place; /* that its cursor had reached */
} hr_claim;

static hr_version *version_at(const hr_share *share, const hr_link *link) {
    return link == &share->log ? NULL : HR_OWNER(link, hr_version, in_log);
}

static hr_claim *claim_at(const hr_taker *taker, size_t index) {
    return &taker->claims[(taker->first + index) % taker->capacity];
}

void hr_share_init(hr_share *share, hr_share_settings settings, uint64_t items) {
    *share = (hr_share){.settings = settings, .next_serial = settings.first_serial};
    share->settings.max_delay = settings.free_order ? settings.max_delay : 0;
    hr_list_init(&share->log);
    hr_list_init(&share->spare);
    hr_list_init(&share->dropped);
    hr_list_init(&share->takers);
    hr_keytable_init(&share->rounds, items);
}

/* ---- What is kept ---- */

static void drop(hr_share *share, hr_version *version) {
    HR_LIST_EACH (link, &share->takers) {
        hr_taker *taker = HR_OWNER(link, hr_taker, link);
        if (taker->passed == &version->in_log)
            taker->passed = version->in_log.previous;
    }
    share->held -= version->bytes;
    hr_list_remove(&version->in_log);
    hr_list_remove(&version->in_spare);
    hr_list_append(&share->dropped, &version->in_log);
}

static void set_aside_if_unclaimed(hr_share *share, hr_version *version) {
    if (version->claims || !version->made)
        return;
    if (version->serial < share->least_mark)
        drop(share, version);
    else
        hr_list_append(&share->spare, &version->in_spare);
}

static void give_back_last_claim(hr_share *share, hr_taker *taker) {
    hr_claim claim = *claim_at(taker, --taker->count);
    hr_set_add(claim.cursor->lacking, claim.version->item);
    claim.cursor->claimed--;
    claim.cursor->place = claim.place;
    claim.version->claims--;
    set_aside_if_unclaimed(share, claim.version);
}

/* The versions that a taker may hold: an equal part of the budget, but one batch if it asks. */
static uint64_t allowance(const hr_share *share, const hr_taker *taker) {
    uint64_t part =
        share->sample_bytes ? share->settings.budget / share->sample_bytes / share->taker_count : 0;
    return taker->asks && part < taker->shard.batch_size ? taker->shard.batch_size : part;
}

static bool is_over_budget(const hr_share *share) {
    return share->held + (share->making + 1) * share->sample_bytes > share->settings.budget;
}

static void drop_spares(hr_share *share) {
    for (hr_version *oldest = NULL; (oldest = HR_LIST_FIRST(&share->spare, hr_version, in_spare));
         drop(share, oldest))
        if (oldest->serial >= share->least_mark && !is_over_budget(share))
            break;
}

static void make_room(hr_share *share) {
    share->least_mark = UINT64_MAX;
    HR_LIST_EACH (link, &share->takers) {
        uint64_t mark = HR_OWNER(link, hr_taker, link)->mark;
        share->least_mark = mark < share->least_mark ? mark : share->least_mark;
    }
    drop_spares(share);
    /* What is given back must be made again, so a guess at the sizes is not reason enough. */
    HR_LIST_EACH (link, &share->takers) {
        hr_taker *taker = HR_OWNER(link, hr_taker, link);
        while (share->held > share->settings.budget && taker->count &&
               taker->count + taker->pinned > allowance(share, taker)) {
            give_back_last_claim(share, taker);
            drop_spares(share);
        }
    }
}

hr_version *hr_share_collect(hr_share *share) {
    hr_version *version = HR_LIST_FIRST(&share->dropped, hr_version, in_log);
    if (version)
        hr_list_remove(&version->in_log);
    return version;
}

void hr_share_clear(hr_share *share) {
    while (!hr_list_empty(&share->log))
        drop(share, version_at(share, share->log.next));
    hr_keytable_clear(&share->rounds);
}

/* ---- Takers ---- */

bool hr_share_join(hr_share *share, hr_taker *taker, hr_shard shard) {
    double ahead = fmax((double)HR_MAX_WINDOW * (double)shard.batch_size,
                        2.0 * LEAST_QUEUED * (double)share->settings.workers);
    *taker = (hr_taker){.shard = shard, .passed = &share->log};
    taker->capacity = shard.batch_size + (size_t)fmin(ahead, HR_MAX_HORIZON);
    taker->claims = calloc(taker->capacity, sizeof *taker->claims);
    if (!taker->claims)
        return false;
    hr_list_init(&taker->cursors);
    hr_list_append(&share->takers, &taker->link);
    share->taker_count++;
    share->least_mark = 0;
    return true;
}

void hr_share_leave(hr_share *share, hr_taker *taker) {
    while (taker->count)
        give_back_last_claim(share, taker);
    free(taker->claims);
    hr_list_remove(&taker->link);
    /* So a job that is alone always gets the round of its own epoch. */
    if (!--share->taker_count)
        hr_keytable_clear(&share->rounds);
    make_room(share);
}

void hr_share_begin(hr_share *share, hr_taker *taker, hr_shard_cursor *cursor, uint64_t mark) {
    hr_list_append(&taker->cursors, &cursor->link);
    mark = mark < share->next_serial ? mark : share->next_serial;
    if (share->settings.free_order && mark > taker->mark)
        taker->mark = mark;
}

/* ---- Claims ---- */

/* As far ahead as hides the worst recent sample. */
static bool has_room(const hr_share *share, const hr_taker *taker) {
    double workers = (double)share->settings.workers;
    double cover =
        share->mean_cost > 0 ? (share->worst_cost + share->fetch_seconds) / share->mean_cost : 0;
    double depth = LEAST_BATCHES_AHEAD * (double)taker->shard.batch_size +
                   workers * (LEAST_QUEUED + DEPTH_MARGIN * cover);
    return taker->count < taker->capacity && (double)taker->count < depth &&
           taker->count + taker->pinned < allowance(share, taker);
}

static hr_shard_cursor *open_cursor(const hr_taker *taker) {
    HR_LIST_EACH (link, &taker->cursors) {
        hr_shard_cursor *cursor = HR_OWNER(link, hr_shard_cursor, link);
        if (cursor->claimed < cursor->due)
            return cursor;
    }
    return NULL;
}

static void claim(hr_taker *taker, hr_shard_cursor *cursor, hr_version *version) {
    *claim_at(taker, taker->count++) =
        (hr_claim){version, cursor, cursor->claimed++ / taker->shard.batch_size, cursor->place};
    hr_set_remove(cursor->lacking, version->item);
    hr_list_remove(&version->in_spare);
    version->claims++;
    taker->passed = &version->in_log;
    taker->mark = version->serial + 1;
}

static hr_version *find_any(const hr_share *share, hr_taker *taker, const hr_shard_cursor *cursor) {
    for (hr_version *next = NULL; (next = version_at(share, taker->passed->next));) {
        if (next->serial >= taker->mark && next->item < cursor->items &&
            hr_set_has(cursor->lacking, next->item))
            return next;
        taker->passed = &next->in_log;
        taker->mark = next->serial < taker->mark ? taker->mark : next->serial + 1;
    }
    return NULL;
}

/* Leaves `mark` at the serial number that it wants, and `passed` right below that. */
static hr_version *find_in_turn(const hr_share *share, hr_taker *taker, hr_shard_cursor *cursor) {
    taker->mark = cursor->epoch * HR_MAX_ITEMS + hr_shard_cursor_next_in_turn(cursor, taker->shard);
    hr_version *version = NULL;
    while (taker->passed != &share->log && version_at(share, taker->passed)->serial >= taker->mark)
        taker->passed = taker->passed->previous;
    while ((version = version_at(share, taker->passed->next)) && version->serial < taker->mark)
        taker->passed = taker->passed->next;
    return version && version->serial == taker->mark ? version : NULL;
}

/* The cursor that then wants a version which is not in the log, or NULL. */
static hr_shard_cursor *claim_from_log(const hr_share *share, hr_taker *taker) {
    for (hr_shard_cursor *cursor = NULL; has_room(share, taker) && (cursor = open_cursor(taker));) {
        hr_version *version = share->settings.free_order ? find_any(share, taker, cursor)
                                                         : find_in_turn(share, taker, cursor);
        if (!version)
            return cursor;
        claim(taker, cursor, version);
    }
    return NULL;
}

static void add_version(hr_share *share, hr_taker *taker, hr_shard_cursor *cursor,
                        hr_version *version) {
    *version = (hr_version){
        .serial = taker->mark, .item = taker->mark % HR_MAX_ITEMS, .round = cursor->epoch};
    if (share->settings.free_order) {
        version->serial = share->next_serial++;
        version->item = hr_shard_cursor_next_at_random(cursor, share->settings.seed);
        /* Any job may get it, so it must differ from all that were made before. */
        uint32_t *latest = hr_keytable_slot(&share->rounds, (int64_t)version->item);
        version->round = !latest                    ? version->serial
                         : *latest < version->round ? (*latest = (uint32_t)version->round)
                                                    : ++*latest;
    }
    hr_list_init(&version->in_spare);
    hr_list_insert_after(taker->passed, &version->in_log);
    share->making++;
    claim(taker, cursor, version);
}

static size_t most_making(const hr_share *share) {
    double each =
        share->mean_cost > 0 ? (QUEUED_SECONDS + share->fetch_seconds) / share->mean_cost : 0;
    return share->settings.workers * (size_t)fmin(fmax(each, LEAST_QUEUED), 2 * HR_MAX_CHUNK);
}

hr_shard_cursor *hr_share_plan(hr_share *share, hr_version *blank) {
    hr_taker *neediest = NULL;
    hr_shard_cursor *wanting = NULL;
    HR_LIST_EACH (link, &share->takers) {
        hr_taker *taker = HR_OWNER(link, hr_taker, link);
        hr_shard_cursor *cursor = claim_from_log(share, taker);
        if (cursor && (!neediest || taker->count * neediest->shard.batch_size <
                                        neediest->count * taker->shard.batch_size)) {
            neediest = taker;
            wanting = cursor;
        }
    }
    make_room(share);
    if (!neediest || share->making >= most_making(share))
        return NULL;
    add_version(share, neediest, wanting, blank);
    /* Among equals, it goes last the next time. */
    hr_list_remove(&neediest->link);
    hr_list_append(&share->takers, &neediest->link);
    return wanting;
}

void hr_share_made(hr_share *share, hr_version *version, uint64_t bytes) {
    version->made = true;
    version->bytes = bytes;
    share->making--;
    share->held += bytes;
    /* If those that were given back lowered the guess, they would be claimed again without end. */
    if (version->claims || bytes > share->sample_bytes)
        hr_sched_expect(&share->sample_bytes, bytes);
    set_aside_if_unclaimed(share, version);
}

/* ---- Batches ---- */

size_t hr_share_take(hr_share *share, hr_taker *taker, hr_version **batch) {
    hr_shard_cursor *cursor = hr_first_cursor(taker);
    if (!cursor)
        return 0;
    size_t size = taker->shard.batch_size;
    uint64_t number = cursor->taken / size;
    size = cursor->due - cursor->taken < size ? cursor->due - cursor->taken : size;
    size_t end = 0;
    for (size_t found = 0; found < size; end++) {
        if (end == cursor->claimed - cursor->taken)
            return 0;
        const hr_claim *next = claim_at(taker, end);
        if (!next->version->made && number >= next->home &&
            number - next->home >= share->settings.max_delay)
            return 0;
        found += next->version->made;
    }
    if (!batch)
        return size;
    /* The claims that were passed over close up towards the back. */
    for (size_t left = size, kept = end; end--;) {
        hr_claim next = *claim_at(taker, end);
        if (next.version->made)
            batch[--left] = next.version;
        else
            *claim_at(taker, --kept) = next;
    }
    taker->first = (taker->first + size) % taker->capacity;
    taker->count -= size;
    taker->pinned += size;
    cursor->taken += size;
    return size;
}

void hr_share_release(hr_share *share, hr_taker *taker, hr_version *version) {
    taker->pinned--;
    version->claims--;
    set_aside_if_unclaimed(share, version);
}
