/* A record is a tree of arrays, scalars and strings, flattened into bytes with each parent before
 * its children. Samples and batches cross between processes as records. They are part of the
 * daemon's protocol, so a change needs a new version of that. */
#ifndef HR_WORKERS_RECORD_H
#define HR_WORKERS_RECORD_H

#include "headrace/array.h"
#include "workers/ops/output.h"

/* Whoever writes a record keeps within this, so readers may recurse. */
#define HR_MAX_NESTING 32
#define HR_MAX_RECORD_BYTES ((size_t)32 << 30)

typedef enum hr_kind {
    HR_KIND_NONE,
    HR_KIND_BOOL,
    HR_KIND_INTEGER,
    HR_KIND_REAL,
    HR_KIND_TUPLE, /* the kinds from here to PICKLE have `count` children */
    HR_KIND_LIST,
    HR_KIND_DICT,   /* keys and values in turn */
    HR_KIND_PICKLE, /* the pickle's bytes, then the arrays that it refers to */
    HR_KIND_TEXT,   /* the kinds from here on have `count` bytes at `array.data` */
    HR_KIND_BYTES,
    HR_KIND_TENSOR, /* the kinds from here on have a dtype and a shape */
    HR_KIND_NDARRAY,
    HR_KIND_NUMPY_SCALAR,
    /* Bytes of shape (height, width, 3) that stand for the tensor that `finish` makes. Between a
     * trainer and its own workers, it may also be a stack of those. */
    HR_KIND_IMAGE,
    /* Planes of zeros and ones, as in workers/ops/bits.h, that stand for a tensor of bytes with
     * three axes. It never leaves a loader and its own workers. */
    HR_KIND_BITS
} hr_kind;

typedef struct hr_node {
    hr_kind kind;
    bool strided;  /* the array is dense, but its axes are stored in another order */
    bool detached; /* the array's data is not in the record */
    union {
        int64_t integer;
        double real;
        size_t count;
    };
    hr_array array;
    int64_t strides[HR_MAX_DIMENSIONS]; /* in elements, if `strided` */
    hr_finish finish;                   /* of an image */
} hr_node;

/* Past its capacity a writer only counts, so a failed attempt tells how much room is needed. */
typedef struct hr_writer {
    uint8_t *data;
    size_t capacity, size;
} hr_writer;

typedef struct hr_reader {
    const uint8_t *data;
    size_t size, offset;
} hr_reader;

/* For an array whose data is NULL, it only leaves room. */
void hr_write(hr_writer *writer, const hr_node *node);
/* The data of the array that has just been written, and has fitted. */
void *hr_writer_last(const hr_writer *writer, const hr_node *node);
/* For the kinds that have no data. `bits` is the node's union. */
void hr_write_plain(hr_writer *writer, hr_kind kind, uint64_t bits);
void hr_write_string(hr_writer *writer, hr_kind kind, const void *data, size_t size);
/* Fills in only the fields that the kind has. False at the end, or if the record is damaged. */
bool hr_read(hr_reader *reader, hr_node *node);

/* Whether it is exactly one tree, within the limit on nesting and without a pickle. */
bool hr_record_is_plain(hr_reader reader);

/* The array that the user sees for a node: an image's finished form. Its data is not set. */
hr_array hr_node_shown(const hr_node *node);
/* Of that array, in elements. */
void hr_node_strides(const hr_node *node, int64_t strides[HR_MAX_DIMENSIONS]);
/* Writes that array's data. */
void hr_node_copy_out(const hr_node *node, void *to);
/* Of an image, or the first of a stack. */
hr_pixels hr_node_pixels(const hr_node *node);

static inline bool hr_writer_fits(const hr_writer *writer) {
    return writer->size <= writer->capacity;
}

static inline bool hr_kind_has_children(hr_kind kind) {
    return kind >= HR_KIND_TUPLE && kind <= HR_KIND_PICKLE;
}

static inline bool hr_kind_is_array(hr_kind kind) {
    return kind >= HR_KIND_TENSOR;
}

#endif
