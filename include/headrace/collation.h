/* How samples become a batch. */
#ifndef HEADRACE_COLLATION_H
#define HEADRACE_COLLATION_H

#include <stdbool.h>
#include <stdint.h>

typedef enum hr_collation_kind {
    HR_COLLATE_STACKED, /* each field, along a new first axis */
    /* The first field is padded with zeros and stacked: along its first axis if it has one or two,
     * and otherwise along all but the first. Then come its int64 sizes along those axes. Other
     * numbers are stacked, and other arrays are listed. */
    HR_COLLATE_PADDED,
    HR_COLLATE_LISTED /* each field of each sample by itself, field by field */
} hr_collation_kind;

/* Frozen; see the top of headrace.h. */
typedef struct hr_collation {
    hr_collation_kind kind;
    uint16_t multiple;  /* that padded sizes are rounded up to, or 0 */
    bool channels_last; /* stack (channels, height, width) as (samples, height, width, channels) */
} hr_collation;

#endif
