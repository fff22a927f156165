/* What the profiler knows beyond hr_stats. Its memory is fixed. Times are in seconds. */
#ifndef HR_LOADER_JOURNAL_H
#define HR_LOADER_JOURNAL_H

#include "sched/cause.h"
#include "sched/cost.h"
#include "workers/step_times.h"

#define HR_JOURNAL_EVENTS 32768

/* What a worker did. The values below these are the hr_cause of a wait. */
typedef enum hr_doing {
    HR_DOING_SAMPLES = HR_CAUSE_COUNT,
    HR_DOING_COLLATION,
    HR_DOING_ASSEMBLY
} hr_doing;

typedef struct hr_event {
    double start, seconds;
    int64_t key; /* the first, of samples */
    uint32_t count;
    int16_t lane; /* 0 for the trainer, a process's slot plus one, or below 0 for a thread */
    uint16_t kind;
} hr_event;

/* Parts of the workers' time. */
typedef struct hr_effort {
    double asleep;           /* in samples: neither on a core nor waiting for one */
    double queued;           /* in samples, for a core */
    double excess;           /* of the samples that are far slower than the median */
    double excess_asleep;    /* the part of that which is in `asleep` too */
    double writing[2];       /* samples, and collated batches, into the arena */
    double collating_asleep; /* in a process's collation, and the loading that goes with it */
    double assembling;
} hr_effort;

typedef struct hr_journal {
    double waits[HR_CAUSE_COUNT];
    hr_effort effort;
    hr_step_times step_times;
    hr_step_times images; /* in the place of times: how many JPEGs were left to Pillow, by cause */
    uint64_t event_count; /* ever; the latest are kept, in a ring */
    hr_event events[HR_JOURNAL_EVENTS];
} hr_journal;

/* All of these do nothing with NULL. */
void hr_journal_note(hr_journal *journal, hr_event event);
void hr_journal_wait(hr_journal *journal, hr_cause cause, double start, double seconds);
void hr_journal_sample(hr_journal *journal, hr_cost cost, double median);
void hr_journal_images(hr_journal *journal, const hr_step_time *images, size_t count);
void hr_journal_step_times(hr_journal *journal, const hr_step_time *step_times, size_t count);

#endif
