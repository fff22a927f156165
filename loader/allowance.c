/* The default memory budget. A process's loaders share one allowance: those within an epoch have
 * equal parts of what the others, which may have worked ahead, do not hold. */
#include "datasets/jpeg_index.h"
#include "loader/device/machine.h"
#include "loader/runtime.h"

#define LARGEST_BUDGET ((uint64_t)2 << 30)

static _Atomic uint64_t busy_loaders, idle_bytes;

static uint64_t measure(void) {
    return hr_free_memory("") / 4 / hr_local_ranks();
}

static uint64_t part_of(const hr_allowance *own) {
    /* The counts may be out by one in a child that was forked while they changed. */
    int64_t others = (int64_t)(atomic_load(&busy_loaders) - own->busy);
    uint64_t held = atomic_load(&idle_bytes) - own->idle_bytes;
    /* A lone loader takes half, since another, for validation, usually follows. */
    uint64_t part =
        (own->bytes > held ? own->bytes - held : 0) / (others > 0 ? (uint64_t)others + 1 : 2);
    return part < 1 ? 1 : part < LARGEST_BUDGET ? part : LARGEST_BUDGET;
}

uint64_t hr_default_budget(void) {
    return part_of(&(hr_allowance){.bytes = measure()});
}

size_t hr_default_index_size(void) {
    uint64_t size = measure() / 4;
    return size < HR_LARGEST_JPEG_INDEX ? size : HR_LARGEST_JPEG_INDEX;
}

static void publish(hr_allowance *own, bool busy, uint64_t held) {
    if (busy != own->busy)
        atomic_fetch_add(&busy_loaders, (uint64_t)busy - own->busy);
    if (held != own->idle_bytes)
        atomic_fetch_add(&idle_bytes, held - own->idle_bytes);
    own->busy = busy;
    own->idle_bytes = held;
}

void hr_allowance_join(hr_loader *loader) {
    loader->allowance = (hr_allowance){.joined = true, .bytes = measure()};
    loader->settings.memory_budget = part_of(&loader->allowance);
}

void hr_allowance_update(hr_loader *loader) {
    if (!loader->allowance.joined)
        return;
    bool busy = loader->epoch && !hr_sched_epoch_over(loader->sched);
    publish(&loader->allowance, busy, busy ? 0 : hr_sched_describe(loader->sched).held_bytes);
    loader->settings.memory_budget = part_of(&loader->allowance);
    hr_sched_set_budget(loader->sched, loader->settings.memory_budget);
}

void hr_allowance_leave(hr_loader *loader) {
    publish(&loader->allowance, false, 0);
    loader->allowance.joined = false;
}
