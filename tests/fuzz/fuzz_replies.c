/* What a job reads from a daemon, after an hr_welcome. */
#include "loader/daemon/client/state.h"
#include "tests/fuzz/peer.h"

static bool is_small(uint64_t bytes) {
    return bytes < 1 << 24;
}

static hr_status read_batch(hr_unpacker *unpacker, uint64_t size, hr_progress *progress) {
    hr_arrival *arrival = NULL;
    hr_status status =
        is_small(size) ? hr_unpack(unpacker, size, &arrival, &(hr_error){0}) : HR_END;
    if (!status && hr_progress_note(progress, arrival))
        insist(!hr_progress_note(progress, arrival));
    hr_array field;
    for (size_t index = 0;
         !status && arrival->batch && hr_batch_field(arrival->batch, index, &field); index++) {
        size_t bytes = 0;
        insist(hr_array_bytes(&field, &bytes));
        if (bytes)
            ((volatile char *)field.data)[bytes - 1] = 0;
    }
    hr_arrival_free(arrival);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    peer daemon;
    peer_init(&daemon, data, size);
    hr_welcome welcome;
    hr_error error;
    if (hr_transport_receive(&daemon.transport, &welcome, sizeof welcome, &error))
        return 0;
    hr_progress progress = {0};
    hr_buffer_pool *buffers = hr_buffer_pool_create(is_small, NULL);
    insist(buffers && hr_progress_begin(&progress, &(hr_begun){1, 100, 50, 1}));
    hr_unpacker unpacker;
    hr_status status = hr_unpacker_init(&unpacker, &daemon.transport, &welcome, buffers, &error);
    for (hr_frame frame; !status && !hr_frame_receive(&daemon.transport, &frame, &error);)
        status = frame.type == HR_FRAME_BATCH   ? read_batch(&unpacker, frame.size, &progress)
                 : frame.type >= HR_FRAME_PULSE ? hr_receive_text(&daemon.transport, &frame, &error)
                                                : HR_END;
    hr_unpacker_free(&unpacker);
    hr_buffer_pool_close(buffers);
    free(progress.had);
    return 0;
}
