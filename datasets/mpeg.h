/* Walks the frames of an MP3 file. libsndfile only estimates such a file's length, and then gives
 * no more samples than that; and it takes a file that was cut short for a whole one. */
#ifndef HR_DATASETS_MPEG_H
#define HR_DATASETS_MPEG_H

#include "datasets/file.h"

typedef struct hr_mpeg_stream {
    hr_bytes frames; /* without the tags and padding around them; empty if the file is no MP3 */
    /* These two are zero if the first frame states the length rightly. */
    size_t samples;
    size_t claimed_size; /* from which libsndfile would estimate that many samples or more */
} hr_mpeg_stream;

/* Without the ID3 tags at its start, which some programs put before any format. */
hr_bytes hr_without_tags(hr_bytes file);
hr_status hr_mpeg_survey(hr_bytes file, hr_mpeg_stream *stream, hr_error *error);

#endif
