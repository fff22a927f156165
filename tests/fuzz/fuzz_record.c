/* The reader of records, and collation. An input's two halves are a sample each. */
#include "tests/fuzz/target.h"
#include "workers/collate.h"

/* Whatever was accepted must be readable to its end, with a buffer for each array. */
static void check(hr_status status, hr_value *value) {
    hr_reader reader = {.data = value->record, .size = value->size};
    size_t arrays = 0;
    for (hr_node node; !status && reader.offset < reader.size;) {
        insist(hr_read(&reader, &node));
        if (hr_kind_is_array(node.kind))
            insist(arrays < value->buffer_count &&
                   value->buffers[arrays++]->capacity >= node.count);
    }
    insist(arrays == value->buffer_count);
    hr_value_free(value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t half = size / 16 * 8;
    hr_value value;
    hr_reader samples[] = {{data, half, 0}, {data + half, size - half, 0}};
    check(hr_detach(samples[1], NULL, &value), &value);
    for (unsigned way = 0; way < 6; way++) {
        hr_collation how = {way / 2, (uint16_t)(size % 4), way % 2};
        samples[0].offset = samples[1].offset = 0;
        check(hr_collate(samples, 2, how, NULL, &value), &value);
    }
    return 0;
}
