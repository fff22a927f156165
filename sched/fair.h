/* Dividing workers among datasets, so that the time that each has used follows its weight. */
#ifndef HR_SCHED_FAIR_H
#define HR_SCHED_FAIR_H

#include <stddef.h>

#define HR_MAX_PARTIES 64

typedef struct hr_party {
    /* Set by the owner. */
    double weight;
    double worked; /* seconds in all, including those of work that is still running */
    size_t demand; /* the workers that it could keep busy now */

    size_t allowed;
    double forgiven; /* turns that it had no use for, in seconds over weight */
} hr_party;

/* Sets each one's `allowed`. No worker is left out while any party has work for it. */
void hr_fair_allot(hr_party *parties, size_t count, size_t workers);

#endif
