/* The memory holds the pixels, and then a plane in which a polygon marks where each column enters
 * and leaves it. That plane has one more row, and is all zeros between polygons. */
#include "workers/ops/masks.h"

#include <string.h>

typedef struct corner {
    int32_t x, y;
} corner;

static uint8_t *pixel_row(const hr_mask *mask, int row) {
    return (uint8_t *)mask->memory.data + (size_t)row * (size_t)mask->width;
}

static uint8_t *mark_row(const hr_mask *mask, int row) {
    return pixel_row(mask, mask->height + row);
}

static void empty_bounds(hr_mask *mask) {
    mask->left = mask->width;
    mask->top = mask->height;
    mask->right = mask->bottom = 0;
}

static void include(hr_mask *mask, int left, int top, int right, int bottom) {
    mask->left = left < mask->left ? left : mask->left;
    mask->top = top < mask->top ? top : mask->top;
    mask->right = right > mask->right ? right : mask->right;
    mask->bottom = bottom > mask->bottom ? bottom : mask->bottom;
}

bool hr_mask_clear(hr_mask *mask, int width, int height) {
    if (mask->memory.data && width == mask->width && height == mask->height) {
        for (int row = mask->top; row < mask->bottom; row++)
            memset(pixel_row(mask, row) + mask->left, 0, (size_t)(mask->right - mask->left));
    } else {
        mask->width = width;
        mask->height = height;
        if (!hr_scratch_reserve(&mask->memory, 2 * (size_t)height + 1, (size_t)width))
            return false;
        memset(mask->memory.data, 0, (2 * (size_t)height + 1) * (size_t)width);
    }
    empty_bounds(mask);
    return true;
}

/* Marks the place if this step of the outline crosses the middle of a column. */
static void cross(hr_mask *outline, corner from, corner to) {
    int x = to.x < from.x ? to.x : to.x - 1;
    int column = x / HR_POLYGON_GRID;
    if (to.x == from.x || x % HR_POLYGON_GRID != HR_POLYGON_GRID / 2 || column >= outline->width)
        return;
    int row = ((to.y < from.y ? to.y : from.y) + HR_POLYGON_GRID / 2) / HR_POLYGON_GRID;
    row = row < 0 ? 0 : row < outline->height ? row : outline->height;
    mark_row(outline, row)[column] ^= 1;
    include(outline, column, row, column + 1, row);
}

/* An edge's points are computed from its lower end whichever way it is walked, and are rounded
 * towards zero, as COCO does. */
static void trace(hr_mask *outline, corner from, corner to, corner *last) {
    bool flat = abs(to.x - from.x) >= abs(to.y - from.y);
    int length = flat ? abs(to.x - from.x) : abs(to.y - from.y);
    bool backwards = flat ? from.x > to.x : from.y > to.y;
    corner low = backwards ? to : from;
    corner high = backwards ? from : to;
    double slope = length ? (double)(flat ? high.y - low.y : high.x - low.x) / length : 0;
    for (int step = 0; step <= length; step++) {
        int along = backwards ? length - step : step;
        int across = (int)((flat ? low.y : low.x) + slope * along + 0.5);
        corner next = flat ? (corner){low.x + along, across} : (corner){across, low.y + along};
        cross(outline, *last, next);
        *last = next;
    }
}

static corner corner_at(hr_bytes shape, size_t index) {
    corner result;
    memcpy(&result, shape.data + index * sizeof result, sizeof result);
    return result;
}

static bool add_polygon(hr_mask *mask, hr_bytes shape) {
    size_t count = shape.size / sizeof(corner);
    for (size_t index = 0; index < count; index++)
        if (labs(corner_at(shape, index).x) > HR_FARTHEST_CORNER ||
            labs(corner_at(shape, index).y) > HR_FARTHEST_CORNER)
            return false;
    hr_mask outline = *mask;
    empty_bounds(&outline);
    corner last = count ? corner_at(shape, 0) : (corner){0};
    for (size_t index = 0; index < count; index++)
        trace(&outline, corner_at(shape, index), corner_at(shape, (index + 1) % count), &last);
    if (outline.right <= outline.left)
        return true;
    size_t width = (size_t)(outline.right - outline.left);
    for (int row = outline.top; row < outline.bottom; row++) {
        uint8_t *restrict inside = mark_row(mask, row) + outline.left;
        uint8_t *restrict below = mark_row(mask, row + 1) + outline.left;
        uint8_t *restrict pixels = pixel_row(mask, row) + outline.left;
        for (size_t column = 0; column < width; column++) {
            pixels[column] |= inside[column];
            below[column] ^= inside[column];
            inside[column] = 0;
        }
    }
    memset(mark_row(mask, outline.bottom) + outline.left, 0, width);
    include(mask, outline.left, outline.top, outline.right, outline.bottom);
    return true;
}

/* Five bits to a character, lowest first, and signed. */
static bool unpack(hr_bytes *text, int64_t *number) {
    *number = 0;
    for (int shift = 0; text->size && shift <= 35; shift += 5) {
        int code = *text->data++ - '0';
        text->size--;
        if (code < 0 || code > 63)
            return false;
        *number += (int64_t)(code & 31) << shift;
        if (code < 32) {
            *number -= (int64_t)(code & 16) << (shift + 1);
            return true;
        }
    }
    return false;
}

static bool next_run(hr_shape_kind kind, hr_bytes *shape, int64_t *length) {
    uint32_t plain = 0;
    if (kind == HR_SHAPE_PACKED_RUNS)
        return unpack(shape, length);
    if (shape->size < sizeof plain)
        return false;
    memcpy(&plain, shape->data, sizeof plain);
    *shape = (hr_bytes){shape->data + sizeof plain, shape->size - sizeof plain};
    *length = plain;
    return true;
}

static bool add_runs(hr_mask *mask, hr_shape_kind kind, hr_bytes shape) {
    int64_t total = (int64_t)mask->width * mask->height;
    int64_t done = 0;
    int64_t earlier[2] = {0};
    for (size_t index = 0; shape.size; index++) {
        int64_t length = 0;
        if (!next_run(kind, &shape, &length))
            return false;
        /* From the fourth on, the text gives the difference from the last run of the same value. */
        length += kind == HR_SHAPE_PACKED_RUNS && index > 2 ? earlier[index % 2] : 0;
        earlier[index % 2] = length;
        if (length < 0 || length > total - done)
            return false;
        int column = (int)(done / mask->height);
        int row = (int)(done % mask->height);
        done += length;
        for (; index % 2 && length; row = 0, column++) {
            int end = length < mask->height - row ? row + (int)length : mask->height;
            include(mask, column, row, column + 1, end);
            for (; row < end; row++, length--)
                pixel_row(mask, row)[column] = 1;
        }
    }
    return done == total;
}

bool hr_mask_add(hr_mask *mask, hr_shape_kind kind, hr_bytes shape) {
    return kind == HR_SHAPE_POLYGON ? add_polygon(mask, shape)
                                    : kind <= HR_SHAPE_PACKED_RUNS && add_runs(mask, kind, shape);
}

void hr_mask_write(const hr_mask *mask, const int *columns, size_t width, const int *rows,
                   size_t height, uint8_t *to) {
    size_t first = 0;
    size_t end = width;
    while (first < end && (columns[first] < mask->left || columns[first] >= mask->right))
        first++;
    while (first < end && (columns[end - 1] < mask->left || columns[end - 1] >= mask->right))
        end--;
    memset(to, 0, width * height);
    for (size_t row = 0; row < height; row++, to += width) {
        if (rows[row] < mask->top || rows[row] >= mask->bottom)
            continue;
        const uint8_t *line = pixel_row(mask, rows[row]);
        if (row && rows[row] == rows[row - 1])
            memcpy(to + first, to + first - width, end - first);
        else
            for (size_t column = first; column < end; column++)
                to[column] = line[columns[column]];
    }
}
