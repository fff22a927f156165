#include "loader/daemon/stream.h"

#include <math.h>
#include <unistd.h>

#include "workers/thread.h"

#define MOST_AT_ONCE ((size_t)1 << 30) /* nng counts in an int */

void hr_stream_limit(hr_stream *stream, double seconds, double patience) {
    stream->moved_at = hr_now();
    stream->deadline = stream->moved_at + seconds;
    stream->patience = patience;
}

double hr_stream_due(hr_stream *stream) {
    return fmin(stream->deadline, stream->moved_at + stream->patience);
}

static hr_status move_all(hr_stream *stream, bool sending, char *data, size_t size,
                          hr_error *error) {
    stream->moved_at = hr_now();
    for (size_t moved = 0; size; data += moved, size -= moved) {
        moved = size < MOST_AT_ONCE ? size : MOST_AT_ONCE;
        hr_status status = hr_now() < stream->deadline
                               ? stream->move(stream, sending, data, &moved, error)
                               : HR_AGAIN;
        if (status == HR_AGAIN)
            status = HR_FAIL(error, HR_ERROR_SYSTEM, "it does not answer");
        if (status) {
            stream->close(stream);
            return status;
        }
        stream->moved_at = hr_now();
    }
    return HR_OK;
}

hr_status hr_stream_send(hr_stream *stream, const void *data, size_t size, hr_error *error) {
    return move_all(stream, true, (void *)data, size, error);
}

hr_status hr_stream_receive(hr_stream *stream, void *data, size_t size, hr_error *error) {
    return move_all(stream, false, data, size, error);
}

bool hr_stream_is_owners(const hr_stream *stream) {
    return stream->peer_user == geteuid() || !stream->peer_user;
}
