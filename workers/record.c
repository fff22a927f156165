#include "workers/record.h"

#include <string.h>

#include "workers/ops/bits.h"

#define LARGE ((size_t)128 << 10)
#define LINE 64
#define AHEAD 2048

/* A node is this head, then what its kind has of: shape, strides, finish, data. Each part is
 * padded to eight bytes. */
typedef struct head {
    uint8_t kind, dimensions, strided, detached;
    hr_dtype dtype;
    uint16_t unused;
    uint64_t bits;
} head;

static size_t padded(size_t size) {
    return (size + 7) & ~(size_t)7;
}

/* A large array comes from memory or goes there, in small pages, at each of which the CPU's own
 * prefetching stops. On a Xeon, this is a third faster than memcpy. */
static inline void copy(uint8_t *restrict to, const uint8_t *restrict from, size_t size) {
    size_t done = 0;
    for (; size >= LARGE && done + AHEAD < size; done += LINE) {
        __builtin_prefetch(from + done + AHEAD);
        __builtin_prefetch(to + done + AHEAD, 1);
        memcpy(to + done, from + done, LINE);
    }
    memcpy(to + done, from + done, size - done);
}

static inline void put(hr_writer *writer, const void *data, size_t size) {
    size_t start = writer->size;
    if (size > PTRDIFF_MAX || __builtin_add_overflow(start, padded(size), &writer->size))
        writer->size = SIZE_MAX;
    if (data && size && hr_writer_fits(writer))
        copy(writer->data + start, data, size);
}

void hr_write_plain(hr_writer *writer, hr_kind kind, uint64_t bits) {
    put(writer, &(head){.kind = (uint8_t)kind, .bits = bits}, sizeof(head));
}

void hr_write_string(hr_writer *writer, hr_kind kind, const void *data, size_t size) {
    hr_write_plain(writer, kind, size);
    put(writer, data, size);
}

void hr_write(hr_writer *writer, const hr_node *node) {
    if (node->kind < HR_KIND_TEXT) {
        hr_write_plain(writer, node->kind, node->count);
        return;
    }
    if (!hr_kind_is_array(node->kind)) {
        hr_write_string(writer, node->kind, node->array.data, node->count);
        return;
    }
    head top = {.kind = (uint8_t)node->kind,
                .dimensions = (uint8_t)node->array.dimensions,
                .strided = node->strided,
                .detached = node->detached,
                .dtype = node->array.dtype,
                .bits = node->count};
    put(writer, &top, sizeof top);
    put(writer, node->array.shape, top.dimensions * sizeof(int64_t));
    if (node->strided)
        put(writer, node->strides, top.dimensions * sizeof(int64_t));
    if (node->kind == HR_KIND_IMAGE)
        put(writer, &node->finish, sizeof node->finish);
    if (!node->detached)
        put(writer, node->array.data, node->count);
}

void *hr_writer_last(const hr_writer *writer, const hr_node *node) {
    return writer->data + writer->size - padded(node->count);
}

static const uint8_t *skip(hr_reader *reader, size_t size) {
    size_t left = reader->size - reader->offset;
    if (size > left || padded(size) > left)
        return NULL;
    reader->offset += padded(size);
    return reader->data + reader->offset - padded(size);
}

static inline bool get(hr_reader *reader, void *to, size_t size) {
    const uint8_t *from = skip(reader, size);
    if (from)
        memcpy(to, from, size);
    return from != NULL;
}

/* Whether the last element lies within the data. */
static bool strides_fit(const hr_node *node) {
    uint64_t last = 0;
    for (int axis = 0; axis < node->array.dimensions; axis++) {
        uint64_t reach = 0;
        if (__builtin_mul_overflow(node->array.shape[axis] - 1, node->strides[axis], &reach) ||
            __builtin_add_overflow(last, reach, &last))
            return false;
    }
    return last < node->count / (node->array.dtype.bits / 8U);
}

static bool is_stack(const hr_node *image) {
    return image->array.dimensions == 4;
}

static const int64_t *image_shape(const hr_node *image) {
    return image->array.shape + is_stack(image);
}

static size_t plane_of(const hr_node *bits) {
    return (size_t)bits->array.shape[1] * (size_t)bits->array.shape[2];
}

static bool read_layout(hr_reader *reader, const head *top, hr_node *node) {
    node->strided = top->strided;
    node->array.dtype = top->dtype;
    node->array.dimensions = top->dimensions;
    size_t axes = top->dimensions * sizeof(int64_t);
    size_t bytes = 0;
    if (top->dimensions > HR_MAX_DIMENSIONS || !get(reader, node->array.shape, axes) ||
        (node->strided && !get(reader, node->strides, axes)) ||
        !hr_array_bytes(&node->array, &bytes))
        return false;
    if (node->kind == HR_KIND_BITS)
        return bytes && top->dimensions == 3 && top->dtype.bits == 8 && !top->strided &&
               !top->detached &&
               node->count == (size_t)node->array.shape[0] * hr_packed_size(plane_of(node));
    if (bytes != node->count ||
        (node->strided && (node->kind == HR_KIND_IMAGE || (bytes && !strides_fit(node)))))
        return false;
    if (node->kind != HR_KIND_IMAGE)
        return true;
    const int64_t *shape = image_shape(node);
    return bytes && (top->dimensions == 3 || is_stack(node)) && shape[2] == 3 &&
           top->dtype.bits == 8 && get(reader, &node->finish, sizeof node->finish) &&
           hr_finish_suits(&node->finish, shape[1], shape[0]);
}

bool hr_read(hr_reader *reader, hr_node *node) {
    head top;
    if (!get(reader, &top, sizeof top) || top.kind > HR_KIND_BITS)
        return false;
    node->kind = top.kind;
    node->count = top.bits;
    if (node->kind < HR_KIND_TEXT)
        return !hr_kind_has_children(node->kind) ||
               node->count <= (reader->size - reader->offset) / sizeof top;
    node->detached = top.detached && hr_kind_is_array(node->kind);
    if (hr_kind_is_array(node->kind) && !read_layout(reader, &top, node))
        return false;
    node->array.data = node->detached ? NULL : (void *)skip(reader, node->count);
    return node->detached || node->array.data;
}

static bool is_plain(hr_reader *reader, int depth) {
    hr_node node;
    /* Collation puts strings one level further down. */
    if (depth > HR_MAX_NESTING + 1 || !hr_read(reader, &node) || node.kind == HR_KIND_PICKLE ||
        node.kind == HR_KIND_BITS)
        return false;
    for (size_t child = 0; hr_kind_has_children(node.kind) && child < node.count; child++)
        if (!is_plain(reader, depth + 1))
            return false;
    return node.kind != HR_KIND_DICT || node.count % 2 == 0;
}

bool hr_record_is_plain(hr_reader reader) {
    return is_plain(&reader, 0) && reader.offset == reader.size;
}

hr_array hr_node_shown(const hr_node *node) {
    const hr_array *stored = &node->array;
    hr_array shown = {.dtype = stored->dtype, .dimensions = stored->dimensions};
    memcpy(shown.shape, stored->shape, (size_t)stored->dimensions * sizeof(int64_t));
    if (node->kind == HR_KIND_IMAGE) {
        hr_array one = hr_output_shape(&node->finish, image_shape(node)[1], image_shape(node)[0]);
        shown.dtype = one.dtype;
        memcpy(shown.shape + is_stack(node), one.shape, 3 * sizeof(int64_t));
    }
    return shown;
}

void hr_node_strides(const hr_node *node, int64_t strides[HR_MAX_DIMENSIONS]) {
    hr_array shown = hr_node_shown(node);
    uint64_t stride = 1;
    for (int axis = shown.dimensions; axis--;) {
        strides[axis] = node->strided ? node->strides[axis] : (int64_t)stride;
        stride *= shown.shape[axis] ? (uint64_t)shown.shape[axis] : 1;
    }
}

hr_pixels hr_node_pixels(const hr_node *node) {
    return (hr_pixels){.data = node->array.data,
                       .stride = (size_t)image_shape(node)[1] * 3,
                       .width = (int)image_shape(node)[1],
                       .height = (int)image_shape(node)[0]};
}

void hr_node_copy_out(const hr_node *node, void *to) {
    if (node->kind == HR_KIND_BITS) {
        size_t plane = plane_of(node);
        for (size_t index = 0; index < (size_t)node->array.shape[0]; index++)
            hr_bits_unpack((const uint8_t *)node->array.data + index * hr_packed_size(plane), plane,
                           (uint8_t *)to + index * plane);
        return;
    }
    if (node->kind != HR_KIND_IMAGE) {
        copy(to, node->array.data, node->count);
        return;
    }
    hr_pixels pixels = hr_node_pixels(node);
    size_t area = (size_t)pixels.width * (size_t)pixels.height;
    size_t step = area * (node->finish.grey ? 1 : 3) * hr_output_size(&node->finish);
    for (int64_t left = is_stack(node) ? node->array.shape[0] : 1; left--;
         pixels.data += 3 * area) {
        hr_output_write(&pixels, &node->finish, to);
        to = (char *)to + step;
    }
}
