/* What a waiting trainer waits for. The later ones are known only to the scheduler's owner. */
#ifndef HR_SCHED_CAUSE_H
#define HR_SCHED_CAUSE_H

typedef enum hr_cause {
    HR_CAUSE_WORK,         /* every worker is busy */
    HR_CAUSE_SLOW_SAMPLES, /* workers are idle while the next batch lacks samples */
    HR_CAUSE_FETCHING,     /* they are idle while it lacks bytes from remote storage */
    HR_CAUSE_COLLATION,
    HR_CAUSE_COPYING,
    HR_CAUSE_EPOCH_START,
    HR_CAUSE_SAMPLER,
    HR_CAUSE_COUNT
} hr_cause;

#endif
