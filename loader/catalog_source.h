/* A source that runs a routine on the files of a catalog. */
#ifndef HR_LOADER_CATALOG_SOURCE_H
#define HR_LOADER_CATALOG_SOURCE_H

#include "datasets/catalog.h"
#include "headrace/headrace.h"
#include "workers/routines/routine.h"

/* It keeps a reference to the routine, and a copy of the catalog. */
hr_status hr_source_create_catalog(hr_source **source, hr_routine *routine,
                                   const hr_entries *entries, hr_bytes heap,
                                   hr_label_kind label_kind, hr_error *error);
/* Makes the samples from `first` on, with their keys for seeds, and keeps only their statuses. It
 * is for stand-alone commands; workers/ops/parallel.h says why. */
hr_status hr_source_check(const hr_source *source, int64_t first, size_t count, size_t threads,
                          uint8_t *statuses, hr_error *error);

#endif
