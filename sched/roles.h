/* What the workers of each role may do. Decisions ask for a duty and a tier, and name no role. */
#ifndef HR_SCHED_ROLES_H
#define HR_SCHED_ROLES_H

#include "sched/scheduler.h"

/* Duties and tiers are bits, so that a question can be about several. */
enum {
    HR_DUTY_NATIVE_SAMPLES = 1,
    HR_DUTY_OTHER_SAMPLES = 2, /* and native ones that a thread has declined */
    HR_DUTY_COLLATION = 4,
    HR_DUTY_ASSEMBLY = 8,
    HR_DUTY_SAMPLES = HR_DUTY_NATIVE_SAMPLES | HR_DUTY_OTHER_SAMPLES
};

enum {
    HR_TIER_MAIN = 1,      /* sized by `active` */
    HR_TIER_RESERVE = 2,   /* called on only while slow samples hold all the main collators */
    HR_TIER_OVERFLOW = 4,  /* besides `active`; it collates only whole batches of its own making */
    HR_TIER_TRANSIENT = 8, /* enlisted for one assignment, which saves waking a main worker */
    HR_TIER_ANY = 15
};

typedef struct hr_role_rules {
    unsigned duties, tier;
    double grain; /* seconds of work that make its hand-over negligible; 0 if it takes no chunks */
} hr_role_rules;

/* In the header, so that the compiler resolves each question. */
static const hr_role_rules hr_roles[HR_ROLE_COUNT] = {
    [HR_ROLE_THREAD] = {HR_DUTY_NATIVE_SAMPLES | HR_DUTY_ASSEMBLY, HR_TIER_MAIN, 0},
    [HR_ROLE_PROCESS] = {HR_DUTY_OTHER_SAMPLES | HR_DUTY_COLLATION, HR_TIER_MAIN, 2e-3},
    [HR_ROLE_SPARE] = {HR_DUTY_COLLATION, HR_TIER_RESERVE, 0},
    [HR_ROLE_REMOTE] = {HR_DUTY_SAMPLES, HR_TIER_OVERFLOW, 2e-2},
    [HR_ROLE_TRAINER] = {HR_DUTY_ASSEMBLY, HR_TIER_TRANSIENT, 0},
};

/* Whether the role has one of the duties, and is in one of the tiers. */
static inline bool hr_role_matches(hr_role role, unsigned duties, unsigned tiers) {
    return hr_roles[role].duties & duties && hr_roles[role].tier & tiers;
}

/* Over the roles that match. */
static inline size_t hr_role_sum(const size_t counts[HR_ROLE_COUNT], unsigned duties,
                                 unsigned tiers) {
    size_t sum = 0;
    for (hr_role role = 0; role < HR_ROLE_COUNT; role++)
        sum += hr_role_matches(role, duties, tiers) ? counts[role] : 0;
    return sum;
}

#endif
