#include "sched/order.h"

#include <stddef.h>

static const char *sign_of_fixed_order(const hr_order_signs *signs) {
    if (signs->in_order)
        return "in_order=True";
    if (signs->own_generator)
        return "a generator was given, so the run is meant to be repeatable";
    if (signs->deterministic)
        return "torch.use_deterministic_algorithms is on";
    if (signs->ranks_may_share)
        return "the job is distributed and the sampler is not a DistributedSampler over all ranks";
    return NULL;
}

hr_order hr_order_choose(const hr_order_signs *signs, const char **reason) {
    *reason = sign_of_fixed_order(signs);
    if (*reason)
        return HR_ORDER_STRICT;
    if (signs->shuffled) {
        *reason = "the sampler only shuffles";
        return HR_ORDER_SAMPLES;
    }
    if (signs->out_of_order) {
        *reason = "in_order=False, and the sampler's batches may have a meaning";
        return HR_ORDER_BATCHES;
    }
    *reason = "the sampler's order may have a meaning";
    return HR_ORDER_STRICT;
}
