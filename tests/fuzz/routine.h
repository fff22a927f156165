/* For the targets that run a routine. An input is four bytes of settings, and then a file. */
#ifndef HR_TESTS_FUZZ_ROUTINE_H
#define HR_TESTS_FUZZ_ROUTINE_H

#include "tests/fuzz/target.h"
#include "workers/routines/routine.h"

#define SETTINGS 4
#define LARGEST_RECORD ((size_t)16 << 20)

/* It releases the routine, which may be NULL. */
static inline void run_and_release(hr_routine *routine, hr_input input, uint64_t seed) {
    if (!routine)
        return;
    hr_random random;
    hr_random_seed(&random, seed);
    input.random = &random;
    input.threads = 1;
    void *local = NULL;
    hr_scratch record = {0};
    hr_draft draft;
    hr_writer writer = {0};
    hr_error error = {0};
    hr_status status = hr_routine_run(routine, &local, &input, &draft, &error);
    if (!status && !hr_draft_write(&draft, &writer, NULL) && writer.size <= LARGEST_RECORD)
        status = hr_draft_write_to(&draft, &record, &writer, &error);
    insist(!status || error.message[0]);
    hr_scratch_free(&record);
    hr_routine_free_local(local);
    hr_routine_release(routine);
}

#endif
