#include "datasets/orientation.h"

#include <string.h>

#define APPLICATION_1 0xe1
#define START_OF_SCAN 0xda
#define ORIENTATION_TAG 0x0112
#define SHORT_TYPE 3
#define FIELD_BYTES 12
#define ABSENT (-1)
#define UNCLEAR (-2)
#define TILE 32

static bool holds(hr_bytes bytes, const char *text) {
    return bytes.size && memmem(bytes.data, bytes.size, text, strlen(text));
}

static size_t number(const uint8_t *at, size_t size, bool big_endian) {
    size_t value = 0;
    for (size_t index = 0; index < size; index++)
        value = value << 8 | at[big_endian ? index : size - 1 - index];
    return value;
}

/* The tag's value in the first directory of a TIFF structure. */
static int read_tiff(hr_bytes tiff) {
    if (tiff.size < 8)
        return UNCLEAR;
    bool big = !memcmp(tiff.data, "MM\0*", 4);
    size_t at = number(tiff.data + 4, 4, big);
    if ((!big && memcmp(tiff.data, "II*\0", 4) != 0) || at > tiff.size - 2)
        return UNCLEAR;
    size_t count = number(tiff.data + at, 2, big);
    if (count > (tiff.size - at - 2) / FIELD_BYTES)
        return UNCLEAR;
    static const uint8_t sizes[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8};
    int found = ABSENT;
    for (const uint8_t *field = tiff.data + at + 2; count--; field += FIELD_BYTES) {
        size_t type = number(field + 2, 2, big);
        size_t values = number(field + 4, 4, big);
        size_t bytes = type < sizeof sizes ? values * sizes[type] : 0;
        /* Pillow stops reading at a field whose values are missing. */
        if (bytes > 4 && number(field + 8, 4, big) + bytes > tiff.size)
            return UNCLEAR;
        if (number(field, 2, big) != ORIENTATION_TAG)
            continue;
        if (type != SHORT_TYPE || values != 1)
            return UNCLEAR;
        found = (int)number(field + 8, 2, big);
    }
    return found;
}

static int read_jpeg(hr_bytes file) {
    int found = ABSENT;
    bool has_exif = false;
    bool has_xmp = false;
    for (size_t at = 2; at + 4 <= file.size && file.data[at] == 0xff;) {
        uint8_t marker = file.data[at + 1];
        if (marker == START_OF_SCAN)
            return found == ABSENT && has_xmp ? UNCLEAR : found;
        size_t length = number(file.data + at + 2, 2, true);
        bool bare = marker < 0xc0 || marker == 0xff || (marker >= 0xd0 && marker <= 0xd9);
        if (bare || length < 2 || length > file.size - at - 2)
            break;
        hr_bytes content = {file.data + at + 4, length - 2};
        if (marker == APPLICATION_1 && content.size >= 6 && !memcmp(content.data, "Exif\0", 6)) {
            found = has_exif ? UNCLEAR : read_tiff((hr_bytes){content.data + 6, content.size - 6});
            has_exif = true;
        }
        has_xmp |= marker == APPLICATION_1 && holds(content, "tiff:Orientation");
        at += 2 + length;
    }
    return UNCLEAR;
}

hr_status hr_orientation_read(hr_bytes file, hr_orientation *orientation, hr_error *error) {
    int value = ABSENT;
    if (file.size && file.data[0] == 0xff)
        value = read_jpeg(file);
    else if (holds(file, "eXIf") || holds(file, "exif") || holds(file, "XML:com.adobe.xmp"))
        value = UNCLEAR;
    if (value == UNCLEAR)
        return HR_FAIL(error, HR_ERROR_DATA, "gives its orientation in an unusual way");
    *orientation =
        (hr_orientation){.transposed = value >= 5 && value <= 8,
                         .mirrored = {value == 2 || value == 3 || value == 6 || value == 7,
                                      value == 3 || value == 4 || value == 7 || value == 8}};
    return HR_OK;
}

hr_region hr_orientation_stored(hr_orientation orientation, hr_region region, int width,
                                int height) {
    if (orientation.mirrored[0])
        region.left = width - region.left - region.width;
    if (orientation.mirrored[1])
        region.top = height - region.top - region.height;
    return orientation.transposed
               ? (hr_region){region.top, region.left, region.height, region.width}
               : region;
}

bool hr_orientation_undo(hr_orientation orientation, const hr_pixels *stored, hr_scratch *scratch,
                         hr_pixels *upright) {
    bool transposed = orientation.transposed;
    int width = transposed ? stored->height : stored->width;
    int height = transposed ? stored->width : stored->height;
    size_t stride = 3 * (size_t)width;
    uint8_t *data = hr_scratch_reserve(scratch, (size_t)height, stride);
    if (!data)
        return false;
    const uint8_t *corner = stored->data;
    ptrdiff_t steps[] = {transposed ? (ptrdiff_t)stored->stride : 3,
                         transposed ? 3 : (ptrdiff_t)stored->stride};
    for (size_t axis = 0; axis < 2; axis++)
        if (orientation.mirrored[axis]) {
            corner += steps[axis] * ((axis ? height : width) - 1);
            steps[axis] = -steps[axis];
        }
    /* In strips, so that a transposition uses each line of the cache more than once. */
    for (int left = 0; left < width; left += TILE)
        for (int row = 0; row < height; row++)
            for (int column = left; column < left + TILE && column < width; column++)
                memcpy(data + (size_t)row * stride + 3 * (size_t)column,
                       corner + row * steps[1] + column * steps[0], 3);
    *upright = (hr_pixels){data, stride, width, height};
    return true;
}
