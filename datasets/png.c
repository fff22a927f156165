/* PNG through libpng. As in Pillow, alpha is dropped, not blended, and gamma is ignored. */
#include <png.h>
#include <string.h>

#include "datasets/codec.h"

typedef struct decoder {
    png_structp png;
    png_infop info;
    hr_decoding *decoding;
    size_t offset;
    hr_error *error;
} decoder;

static void on_fault(png_structp png, png_const_charp message) {
    const decoder *self = png_get_error_ptr(png);
    hr_error_set(self->error, HR_ERROR_DATA, "cannot be decoded as PNG: %s", message);
    png_longjmp(png, 1);
}

static void on_read(png_structp png, png_bytep into, size_t size) {
    decoder *self = png_get_io_ptr(png);
    if (size > self->decoding->file.size - self->offset)
        png_error(png, "the file is truncated");
    memcpy(into, self->decoding->file.data + self->offset, size);
    self->offset += size;
}

/* Every row is read, so that damage is found wherever the crop falls. Those outside the region
 * go to one spare row after it. */
static hr_status read_region(decoder *self, const hr_region *region, int passes) {
    size_t stride = png_get_rowbytes(self->png, self->info);
    size_t kept = (size_t)region->height;
    uint8_t *data = hr_scratch_reserve(self->decoding->scratch, kept + 1, stride);
    if (!data)
        return hr_short_of_memory(self->error);
    size_t height = png_get_image_height(self->png, self->info);
    size_t top = (size_t)region->top;
    for (int pass = 0; pass < passes; pass++)
        for (size_t row = 0; row < height; row++) {
            size_t place = row >= top && row - top < kept ? row - top : kept;
            png_read_row(self->png, data + place * stride, NULL);
        }
    png_read_end(self->png, NULL);
    self->decoding->pixels = (hr_pixels){.data = data + (size_t)region->left * 3,
                                         .stride = stride,
                                         .width = region->width,
                                         .height = region->height};
    return HR_OK;
}

static hr_status decode(decoder *self) {
    png_structp png = self->png;
    png_set_error_fn(png, self, on_fault, on_fault);
    png_set_read_fn(png, self, on_read);
    png_set_crc_action(png, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, self->info);

    /* Pillow clips such grey to 255 where libpng would scale it. */
    if (png_get_color_type(png, self->info) == PNG_COLOR_TYPE_GRAY &&
        png_get_bit_depth(png, self->info) == 16)
        return HR_FAIL(self->error, HR_ERROR_DATA, "is a 16-bit grey PNG");
    png_uint_32 width = png_get_image_width(png, self->info);
    hr_part part;
    hr_status status = hr_decode_choose(
        self->decoding, width, png_get_image_height(png, self->info), false, &part, self->error);
    if (status)
        return status;

    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, self->info);
    if (png_get_rowbytes(png, self->info) != (size_t)width * 3)
        return HR_FAIL(self->error, HR_ERROR_DATA, "is a PNG that does not convert to RGB");
    return read_region(self, &part.region, passes);
}

static hr_status guarded(decoder *self) {
    if (setjmp(png_jmpbuf(self->png)))
        return HR_ERROR_DATA;
    return decode(self);
}

hr_status hr_decode_png(hr_decoding *decoding, hr_error *error) {
    decoder self = {.decoding = decoding, .error = error};
    self.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    self.info = self.png ? png_create_info_struct(self.png) : NULL;
    hr_status status = self.info ? guarded(&self) : hr_short_of_memory(error);
    png_destroy_read_struct(&self.png, &self.info, NULL);
    return status;
}
