#include "datasets/codec.h"

#include <string.h>

#include "datasets/orientation.h"
#include "headrace/image.h"

static bool starts_with(hr_bytes file, const char *signature) {
    size_t length = strlen(signature);
    return file.size >= length && !memcmp(file.data, signature, length);
}

static hr_status set_upright(hr_decoding *decoding, hr_error *error) {
    hr_orientation orientation = decoding->orientation;
    if (!orientation.transposed && !orientation.mirrored[0] && !orientation.mirrored[1])
        return HR_OK;
    hr_pixels stored = decoding->pixels;
    if (!hr_orientation_undo(orientation, &stored, decoding->spare, &decoding->pixels))
        return hr_short_of_memory(error);
    hr_scratch result = *decoding->spare;
    *decoding->spare = *decoding->scratch;
    *decoding->scratch = result;
    return HR_OK;
}

hr_status hr_decode(hr_decoding *decoding, hr_error *error) {
    hr_bytes file = decoding->file;
    bool jpeg = starts_with(file, "\xff\xd8\xff");
    if (!jpeg && !starts_with(file, "\x89PNG\r\n\x1a\n"))
        return HR_FAIL(error, HR_ERROR_DATA, file.size ? "is neither JPEG nor PNG" : "is empty");
    decoding->orientation = (hr_orientation){0};
    hr_status status =
        decoding->spare ? hr_orientation_read(file, &decoding->orientation, error) : HR_OK;
    if (!status)
        status = (jpeg ? hr_decode_jpeg : hr_decode_png)(decoding, error);
    return status || !decoding->spare ? status : set_upright(decoding, error);
}

hr_status hr_decode_choose(hr_decoding *decoding, uint32_t width, uint32_t height, bool reducible,
                           hr_part *part, hr_error *error) {
    if (!width || !height || width > HR_MAX_IMAGE_SIDE || height > HR_MAX_IMAGE_SIDE)
        return HR_FAIL(error, HR_ERROR_DATA, "has %u x %u pixels; a side must have 1 to %d", width,
                       height, HR_MAX_IMAGE_SIDE);
    bool transposed = decoding->orientation.transposed;
    hr_header header = {(int)(transposed ? height : width), (int)(transposed ? width : height),
                        decoding->orientation, reducible};
    hr_status status = decoding->choose(decoding->context, &header, part, error);
    if (status)
        return status;
    if (part->halvings < 0 || part->halvings > (reducible ? HR_MAX_HALVINGS : 0))
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "the image cannot be decoded at that size");
    int across = hr_halved(header.width, part->halvings);
    int down = hr_halved(header.height, part->halvings);
    hr_region region = part->region;
    if (region.left < 0 || region.top < 0 || region.width < 1 || region.height < 1 ||
        region.width > across - region.left || region.height > down - region.top)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "the region to decode lies outside the image");
    part->region = hr_orientation_stored(header.orientation, region, across, down);
    return HR_OK;
}
