#include "workers/ops/geometry.h"

#include <math.h>

static hr_status set_size(hr_geometry *geometry, double width, double height, hr_error *error) {
    if (width < 1 || height < 1 || width > HR_MAX_IMAGE_SIDE || height > HR_MAX_IMAGE_SIDE ||
        (uint64_t)(width * height) > geometry->max_pixels)
        return HR_FAIL(error, HR_ERROR_DATA,
                       "has or would get %.0f x %.0f pixels, which is none or too many", width,
                       height);
    geometry->width = (int)width;
    geometry->height = (int)height;
    return HR_OK;
}

hr_status hr_geometry_begin(hr_geometry *geometry, const hr_header *header, uint64_t max_pixels,
                            hr_error *error) {
    geometry->count = 0;
    geometry->max_pixels = max_pixels;
    return set_size(geometry, header->width, header->height, error);
}

hr_status hr_geometry_add(hr_geometry *geometry, hr_move move, double width, double height,
                          hr_error *error) {
    if (geometry->count == HR_MAX_MOVES)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "would get over %zu operations", HR_MAX_MOVES);
    const hr_operation *operation = &hr_operations[move.kind];
    move.from_width = geometry->width;
    move.from_height = geometry->height;
    const char *refusal = operation->refusal ? operation->refusal(&move) : NULL;
    if (refusal)
        return HR_FAIL(error, HR_ERROR_DATA, "%s", refusal);
    hr_status status =
        operation->size == HR_SIZE_KEPT ? HR_OK : set_size(geometry, width, height, error);
    if (status)
        return status;
    move.width = geometry->width;
    move.height = geometry->height;
    geometry->moves[geometry->count++] = move;
    return HR_OK;
}

/* Restates a span of an axis of `*side` pixels for the halved image, as whole pixels less margins.
 * The stored image's last pixel stands for fewer than the others, and a mirror puts it first. */
static void halve_span(int halvings, bool mirrored, int *side, int *first, int *count,
                       double margins[2]) {
    int halved = hr_halved(*side, halvings);
    double start = ldexp(*first + (mirrored ? (halved << halvings) - *side : 0), -halvings);
    double end = start + ldexp(*count, -halvings);
    *side = halved;
    *first = (int)start;
    *count = (int)ceil(end) - *first;
    margins[0] = start - *first;
    margins[1] = ceil(end) - end;
}

/* How often the image can be halved before its first resize, so that it still does not grow. */
static int reduce(hr_geometry *geometry, const hr_header *header) {
    hr_move whole = {.from_width = header->width,
                     .from_height = header->height,
                     .width = header->width,
                     .height = header->height};
    bool cropped = geometry->count && geometry->moves[0].kind == HR_MOVE_CROP;
    hr_move *crop = cropped ? &geometry->moves[0] : &whole;
    hr_move *resize = &geometry->moves[cropped];
    if (geometry->count <= cropped || resize->kind != HR_MOVE_RESIZE || crop->left < 0 ||
        crop->top < 0 || crop->left + crop->width > header->width ||
        crop->top + crop->height > header->height)
        return 0;
    int halvings = HR_MAX_HALVINGS;
    while (halvings &&
           (crop->width >> halvings < resize->width || crop->height >> halvings < resize->height))
        halvings--;
    const bool *mirrored = header->orientation.mirrored;
    halve_span(halvings, mirrored[0], &crop->from_width, &crop->left, &crop->width,
               resize->margins[0]);
    halve_span(halvings, mirrored[1], &crop->from_height, &crop->top, &crop->height,
               resize->margins[1]);
    resize->from_width = crop->width;
    resize->from_height = crop->height;
    return halvings;
}

void hr_geometry_propagate(hr_geometry *geometry, const hr_header *header, bool may_reduce) {
    hr_part *source = &geometry->source;
    source->halvings = may_reduce && header->reducible ? reduce(geometry, header) : 0;
    source->region = (hr_region){0, 0, geometry->width, geometry->height};
    for (size_t index = geometry->count; index--;) {
        hr_move *move = &geometry->moves[index];
        move->output = source->region;
        source->region = move->input = hr_operations[move->kind].input(move);
    }
}
