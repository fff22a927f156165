#include "loader/journal.h"

#include <math.h>

#define SHORTEST_WAIT_SHOWN 1e-4
#define OUTLIER 4 /* times the median */

void hr_journal_note(hr_journal *journal, hr_event event) {
    if (journal)
        journal->events[journal->event_count++ % HR_JOURNAL_EVENTS] = event;
}

void hr_journal_wait(hr_journal *journal, hr_cause cause, double start, double seconds) {
    if (journal)
        journal->waits[cause] += seconds;
    if (seconds >= SHORTEST_WAIT_SHOWN)
        hr_journal_note(journal, (hr_event){start, seconds, .kind = (uint16_t)cause});
}

void hr_journal_sample(hr_journal *journal, hr_cost cost, double median) {
    if (!journal)
        return;
    double own = cost.wall - cost.queued;
    double asleep = fmax(own - cost.cpu, 0);
    journal->effort.asleep += asleep;
    journal->effort.queued += cost.queued;
    if (median > 0 && own > OUTLIER * median) {
        journal->effort.excess += own - median;
        journal->effort.excess_asleep += (own - median) * asleep / own;
    }
}

static void add_all(hr_step_times *totals, const hr_step_time *added, size_t count) {
    for (const hr_step_time *step = added; step < added + count; step++)
        if (step->seconds > 0)
            hr_step_times_add(totals, step->name, step->seconds);
}

void hr_journal_step_times(hr_journal *journal, const hr_step_time *step_times, size_t count) {
    if (journal)
        add_all(&journal->step_times, step_times, count);
}

void hr_journal_images(hr_journal *journal, const hr_step_time *images, size_t count) {
    if (journal)
        add_all(&journal->images, images, count);
}
