/* The freedom that the runtime has in what it delivers. */
#ifndef HEADRACE_ORDER_H
#define HEADRACE_ORDER_H

typedef enum hr_order {
    HR_ORDER_STRICT,  /* the submitted batches, in the submitted order */
    HR_ORDER_BATCHES, /* the submitted batches, whole, as they finish */
    HR_ORDER_SAMPLES  /* a ready sample may trade places with a late one */
} hr_order;

#endif
