#include "datasets/codec.h"

#include <stdbool.h>
#include <string.h>

#include "headrace/image.h"

static bool starts_with(const hr_decoding *decoding, const char *signature) {
    size_t length = strlen(signature);
    return decoding->size >= length && !memcmp(decoding->file, signature, length);
}

hr_status hr_decode(hr_decoding *decoding, hr_error *error) {
    if (starts_with(decoding, "\xff\xd8\xff"))
        return hr_decode_jpeg(decoding, error);
    if (starts_with(decoding, "\x89PNG\r\n\x1a\n"))
        return hr_decode_png(decoding, error);
    return HR_FAIL(error, HR_ERROR_DATA, decoding->size ? "is neither JPEG nor PNG" : "is empty");
}

hr_status hr_decode_choose(hr_decoding *decoding, uint32_t width, uint32_t height,
                           hr_region *region, hr_error *error) {
    if (!width || !height || width > HR_MAX_IMAGE_SIDE || height > HR_MAX_IMAGE_SIDE)
        return HR_FAIL(error, HR_ERROR_DATA, "has %u x %u pixels; a side must have 1 to %d", width,
                       height, HR_MAX_IMAGE_SIDE);
    hr_status status = decoding->choose(decoding->context, (int)width, (int)height, region, error);
    if (status)
        return status;
    if (region->left < 0 || region->top < 0 || region->width < 1 || region->height < 1 ||
        region->width > (int)width - region->left || region->height > (int)height - region->top)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "the region to decode lies outside the image");
    return HR_OK;
}
