#include "loader/daemon/wire.h"

#include <ctype.h>
#include <string.h>

#include "datasets/file.h"
#include "sched/items.h"
#include "workers/record.h"

#define LEAST_TOKEN 16

typedef struct size_range {
    hr_frame_type type;
    uint64_t least, more;
} size_range;

static const size_range sizes[] = {{HR_FRAME_HELLO, sizeof(hr_hello), 0},
                                   {HR_FRAME_STATUS, sizeof(hr_hello), 0},
                                   {HR_FRAME_EPOCH, sizeof(hr_epoch_request), HR_MAX_ITEMS / 8},
                                   {HR_FRAME_CREDIT, sizeof(hr_credit), 0},
                                   {HR_FRAME_WELCOME, sizeof(hr_welcome), 0},
                                   {HR_FRAME_REPORT, 0, HR_MAX_REPORT},
                                   {HR_FRAME_BEGUN, sizeof(hr_begun), 0},
                                   {HR_FRAME_BATCH, sizeof(hr_batch_head), HR_MAX_RECORD_BYTES},
                                   {HR_FRAME_PULSE, 0, HR_MAX_TEXT},
                                   {HR_FRAME_REFUSAL, sizeof(uint64_t), HR_MAX_TEXT}};

hr_frame hr_frame_of(hr_frame_type type, uint64_t size) {
    return (hr_frame){{'H', 'D', 'R', 'C'}, HR_WIRE_VERSION, (uint16_t)type, size};
}

hr_status hr_frame_send(hr_transport *transport, hr_frame_type type, const void *head,
                        size_t head_size, const void *rest, size_t rest_size, hr_error *error) {
    struct {
        hr_frame frame;
        char head[sizeof(hr_hello)]; /* the largest */
    } start = {hr_frame_of(type, head_size + rest_size), {0}};
    if (head_size)
        memcpy(start.head, head, head_size);
    hr_status status = hr_transport_send(transport, &start, sizeof start.frame + head_size, error);
    return status ? status : hr_transport_send(transport, rest, rest_size, error);
}

hr_status hr_frame_receive(hr_transport *transport, hr_frame *frame, hr_error *error) {
    hr_status status = hr_transport_receive(transport, frame, sizeof *frame, error);
    if (status)
        return status;
    if (memcmp(frame->magic, hr_frame_of(HR_FRAME_HELLO, 0).magic, sizeof frame->magic) != 0)
        return HR_FAIL(
            error, HR_ERROR_CONNECTION,
            "the other end does not speak Headrace's protocol, or only one end uses TLS");
    if (frame->version != HR_WIRE_VERSION)
        return HR_FAIL(error, HR_ERROR_CONNECTION,
                       "one end speaks version %d of the protocol, and the other version %d",
                       HR_WIRE_VERSION, frame->version);
    for (const size_range *range = sizes; range < sizes + sizeof sizes / sizeof *sizes; range++)
        if (range->type == frame->type)
            return frame->size >= range->least && frame->size - range->least <= range->more
                       ? HR_OK
                       : hr_malformed(error, "its size is out of range");
    return hr_malformed(error, "its type is unknown");
}

static hr_status trim_token(char token[HR_TOKEN_BYTES], hr_bytes text, const char *origin,
                            hr_error *error) {
    static const char mark[] = "\xef\xbb\xbf";
    size_t start = text.size >= strlen(mark) && !memcmp(text.data, mark, strlen(mark)) ? 3 : 0;
    while (start < text.size && isspace(text.data[start]))
        start++;
    while (text.size > start && isspace(text.data[text.size - 1]))
        text.size--;
    size_t size = text.size - start;
    bool usable = size >= LEAST_TOKEN && size < HR_TOKEN_BYTES;
    for (size_t index = 0; usable && index < size; index++) {
        token[index] = (char)text.data[start + index];
        usable = token[index] >= ' ' && token[index] <= '~';
    }
    if (!usable)
        return HR_FAIL(error, HR_ERROR_ARGUMENT,
                       "%s: a token is one line of %d to %d ASCII characters, such as the output "
                       "of `openssl rand -hex 32`",
                       origin, LEAST_TOKEN, HR_TOKEN_BYTES - 1);
    return HR_OK;
}

hr_status hr_token_load(char token[HR_TOKEN_BYTES], const char *file, const char *given,
                        hr_error *error) {
    memset(token, 0, HR_TOKEN_BYTES);
    const char *text = given ? given : getenv("HEADRACE_TOKEN");
    if (!file && (!text || !*text))
        return HR_OK;
    if (!file)
        return trim_token(token, (hr_bytes){(const uint8_t *)text, strlen(text)},
                          given ? "the token" : "HEADRACE_TOKEN", error);
    char *content = NULL;
    size_t size = 0;
    hr_status status = hr_read_text(file, &content, &size, error);
    if (!status)
        status = trim_token(token, (hr_bytes){(uint8_t *)content, size}, file, error);
    free(content);
    return status;
}
