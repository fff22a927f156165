/* The project's one OpenMP parallel region.
 *
 * With libgomp, a forked child hangs in a region if the thread that forked it ever ran one. So only
 * the loader's own threads and stand-alone commands may ask for more than one thread. */
#ifndef HR_WORKERS_OPS_PARALLEL_H
#define HR_WORKERS_OPS_PARALLEL_H

#include <stddef.h>

#include "headrace/error.h"

/* `thread` is below the number of threads, and no two calls at once have the same. */
typedef hr_status hr_piece(void *context, size_t index, size_t thread, hr_error *error);

/* Runs the pieces 0 to count - 1, unless one fails; then gives the error of one that did. With one
 * thread they run in order. */
hr_status hr_parallel(size_t count, size_t threads, hr_piece *piece, void *context,
                      hr_error *error);

#endif
