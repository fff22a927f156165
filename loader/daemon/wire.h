/* The messages between a job and a daemon; docs/protocol.md says what they mean. These structs are
 * their bytes: little-endian, and without padding. */
#ifndef HR_LOADER_DAEMON_WIRE_H
#define HR_LOADER_DAEMON_WIRE_H

#include <stdint.h>

#include "loader/daemon/transport.h"

#define HR_WIRE_VERSION 1
#define HR_NAME_BYTES 64   /* with the zero at the end */
#define HR_TOKEN_BYTES 256 /* likewise */
#define HR_MAX_BATCH_SIZE 65536
#define HR_MAX_RANKS 65536
#define HR_MAX_CREDIT 16
#define HR_MAX_TEXT 16384
#define HR_MAX_REPORT ((size_t)16 << 20)
#define HR_PULSE_SECONDS 1.0

typedef enum hr_frame_type {
    HR_FRAME_HELLO = 1, /* from a job */
    HR_FRAME_STATUS,
    HR_FRAME_EPOCH,
    HR_FRAME_CREDIT,
    HR_FRAME_WELCOME = 101, /* from a daemon */
    HR_FRAME_REPORT,
    HR_FRAME_BEGUN,
    HR_FRAME_BATCH,
    HR_FRAME_PULSE,
    HR_FRAME_REFUSAL
} hr_frame_type;

typedef struct hr_frame {
    char magic[4];
    uint16_t version, type;
    uint64_t size; /* of what follows */
} hr_frame;

typedef enum hr_wish {
    HR_WISH_AS_SERVED,
    HR_WISH_NO,
    HR_WISH_YES
} hr_wish;

typedef struct hr_hello {
    uint64_t job, rank, ranks, batch_size, drop_last;
    char token[HR_TOKEN_BYTES], dataset[HR_NAME_BYTES], name[HR_NAME_BYTES];
} hr_hello;

typedef struct hr_welcome {
    uint64_t identity, batches, batch_size, drop_last;
    uint64_t collation, multiple, channels_last;
    uint64_t descriptor, device, inode; /* of the arena; zeros unless the job is local */
} hr_welcome;

typedef struct hr_epoch_request {
    uint64_t epoch, mark, checksum, maps;
} hr_epoch_request;

typedef struct hr_credit {
    uint64_t granted, finished; /* batches, on this connection */
    uint64_t samples, waited;   /* by the trainer, ever; in nanoseconds */
} hr_credit;

typedef struct hr_begun {
    uint64_t epoch, items, due, checksum;
} hr_begun;

typedef enum hr_form {
    HR_FORM_SAMPLES,
    HR_FORM_WHOLE,
    HR_FORM_ERROR,
    HR_FORM_SKIPPED
} hr_form;

/* Then its items, its keys, a span for each record, the enclosed bytes, and the tail. */
typedef struct hr_batch_head {
    uint64_t mark, form, mapped;
    uint64_t items, keys, records, enclosed, tail;
} hr_batch_head;

typedef enum hr_refusal {
    HR_REFUSAL_FOR_NOW,
    HR_REFUSAL_DENIED,
    HR_REFUSAL_ARGUMENT,
    HR_REFUSAL_MALFORMED
} hr_refusal;

hr_frame hr_frame_of(hr_frame_type type, uint64_t size);
/* A frame of `head` and then `rest`; either may be empty. */
hr_status hr_frame_send(hr_transport *transport, hr_frame_type type, const void *head,
                        size_t head_size, const void *rest, size_t rest_size, hr_error *error);
/* HR_ERROR_CONNECTION for another protocol or version, an unknown type, or a size that the type
 * cannot have. */
hr_status hr_frame_receive(hr_transport *transport, hr_frame *frame, hr_error *error);

static inline hr_status hr_malformed(hr_error *error, const char *what) {
    return HR_FAIL(error, HR_ERROR_CONNECTION, "a malformed message: %s", what);
}

/* From the file, or if that is NULL from `given`, or else from HEADRACE_TOKEN. It is empty if there
 * is none. Space around it does not count. */
hr_status hr_token_load(char token[HR_TOKEN_BYTES], const char *file, const char *given,
                        hr_error *error);

#endif
