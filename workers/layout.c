#include "workers/layout.h"

#include "workers/ops/vector.h"

#define PIXELS_TRIED 256

/* Copies the part that `from` has, or with no data leaves it alone, and zeroes the rest. */
static void pad(const hr_array *from, const hr_array *to, int axis, const uint8_t *source,
                uint8_t *target) {
    size_t steps[2] = {from->dtype.bits / 8U, from->dtype.bits / 8U};
    for (int inner = axis + 1; inner < from->dimensions; inner++) {
        steps[0] *= (size_t)from->shape[inner];
        steps[1] *= (size_t)to->shape[inner];
    }
    size_t count = (size_t)from->shape[axis];
    if (steps[0] != steps[1])
        for (size_t index = 0; index < count; index++)
            pad(from, to, axis + 1, source ? source + index * steps[0] : NULL,
                target + index * steps[1]);
    else if (source)
        memcpy(target, source, count * steps[0]);
    memset(target + count * steps[1], 0, ((size_t)to->shape[axis] - count) * steps[1]);
}

HR_INLINE void interleave_as(const hr_array *from, const hr_canvas *to, size_t size) {
    const size_t shape[] = {(size_t)from->shape[0], (size_t)from->shape[1], (size_t)from->shape[2]};
    size_t step = to->column * size;
    for (size_t row = 0; row < shape[1]; row++)
        for (size_t channel = 0; channel < shape[0]; channel++) {
            const char *line = (char *)from->data + (channel * shape[1] + row) * shape[2] * size;
            char *result = (char *)to->data + (row * to->row + channel) * size;
            for (size_t column = 0; column < shape[2]; column++)
                memcpy(result + column * step, line + column * size, size);
        }
}

static void interleave(const hr_array *from, const hr_canvas *to) {
    size_t size = from->dtype.bits / 8U;
    if (size == 1)
        interleave_as(from, to, 1);
    else if (size == 2)
        interleave_as(from, to, 2);
    else if (size == 4)
        interleave_as(from, to, 4);
    else
        interleave_as(from, to, size);
}

HR_INLINE void separate_body(const uint32_t *restrict from, size_t count, uint32_t *restrict to) {
    for (size_t pixel = 0; pixel < count; pixel++) {
        to[pixel] = from[3 * pixel];
        to[count + pixel] = from[3 * pixel + 1];
        to[2 * count + pixel] = from[3 * pixel + 2];
    }
}

HR_FOR_EACH_CPU(separate, (const uint32_t *from, size_t count, uint32_t *to), (from, count, to))

bool hr_write_separated(hr_writer *writer, const hr_node *node) {
    const hr_array *array = &node->array;
    if (array->dimensions != 3 || array->shape[0] != 3 || array->dtype.bits != 32 ||
        node->strides[0] != 1 || node->strides[1] != 3 * array->shape[2] || node->strides[2] != 3 ||
        (uintptr_t)array->data % sizeof(uint32_t))
        return false;
    hr_node plain = *node;
    plain.strided = false;
    plain.array.data = NULL;
    hr_write(writer, &plain);
    if (hr_writer_fits(writer))
        separate(array->data, node->count / (3 * sizeof(uint32_t)), hr_writer_last(writer, &plain));
    return true;
}

bool hr_write_as_image(hr_writer *writer, const hr_node *node, const hr_finish *finish,
                       const float *const *parts) {
    const hr_array *array = &node->array;
    if ((array->dimensions != 3 && array->dimensions != 4) || array->dtype.number != HR_FLOAT ||
        array->dtype.bits != 32 || !node->count || (uintptr_t)array->data % sizeof(float))
        return false;
    const int64_t *shape = array->shape + array->dimensions - 3;
    const size_t plane = (size_t)shape[1] * (size_t)shape[2];
    const float *floats = array->data;
    uint8_t first[3 * PIXELS_TRIED];
    if (shape[0] != 3 || plane < PIXELS_TRIED || shape[1] > HR_MAX_IMAGE_SIDE ||
        shape[2] > HR_MAX_IMAGE_SIDE || !hr_output_undo(floats, plane, PIXELS_TRIED, finish, first))
        return false;
    hr_node image = {.kind = HR_KIND_IMAGE,
                     .count = node->count / sizeof(float),
                     .array = {NULL, {HR_UNSIGNED, 8}, array->dimensions, {array->shape[0]}},
                     .finish = *finish};
    memcpy(image.array.shape + array->dimensions - 3, (int64_t[]){shape[1], shape[2], 3},
           3 * sizeof(int64_t));
    const size_t before = writer->size;
    hr_write(writer, &image);
    for (size_t at = 0; hr_writer_fits(writer) && at < image.count; at += 3 * plane)
        if (!hr_output_undo(parts ? *parts++ : floats + at, plane, plane, finish,
                            (uint8_t *)hr_writer_last(writer, &image) + at)) {
            writer->size = before;
            return false;
        }
    return true;
}

static hr_array as_stored(hr_array array, bool channels_last) {
    const int64_t *shape = array.shape;
    return channels_last ? (hr_array){array.data, array.dtype, 3, {shape[1], shape[2], shape[0]}}
                         : array;
}

void hr_node_place(const hr_node *node, const hr_array *slot, bool channels_last) {
    hr_array shown = hr_node_shown(node);
    if (!channels_last && !memcmp(shown.shape, slot->shape, sizeof shown.shape)) {
        hr_node_copy_out(node, slot->data);
        return;
    }
    bool is_image = node->kind == HR_KIND_IMAGE;
    hr_array own = as_stored(shown, channels_last);
    hr_array whole = as_stored(*slot, channels_last);
    pad(&own, &whole, 0, is_image || channels_last ? NULL : node->array.data, slot->data);
    size_t channels = (size_t)slot->shape[0];
    size_t width = (size_t)slot->shape[2];
    hr_canvas canvas = channels_last
                           ? (hr_canvas){slot->data, 1, width * channels, channels}
                           : (hr_canvas){slot->data, (size_t)slot->shape[1] * width, width, 1};
    if (is_image) {
        hr_pixels pixels = hr_node_pixels(node);
        hr_output_paint(&pixels, &node->finish, &canvas);
    } else if (channels_last) {
        interleave(&node->array, &canvas);
    }
}
