/* JPEG through libjpeg-turbo's classic interface, the one that can crop in every version. */
#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#include "datasets/huffman.h"
#include "datasets/jpeg.h"

#define MAX_SCANS 256 /* each scan of a progressive file costs a pass over the whole image */
#define ROWS_AT_ONCE 16
#define STRETCH 256
#define TEMPORARY 0x01 /* a marker that has no length */
#define START_OF_IMAGE 0xd8
#define START_OF_SCAN 0xda

typedef struct decoder {
    struct jpeg_decompress_struct jpeg; /* first, so that callbacks can find the rest */
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    hr_jpeg_method method;
    hr_error *error;
    hr_status status; /* after the escape */
} decoder;

static void fail(j_common_ptr jpeg, hr_status status) {
    decoder *self = (decoder *)jpeg;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    hr_error_set(self->error, status, "cannot be decoded as JPEG: %s", message);
    self->status = status;
    longjmp(self->escape, 1);
}

static void on_error(j_common_ptr jpeg) {
    fail(jpeg, HR_ERROR_DATA);
}

/* After a warning, libjpeg makes up pixels, and not the same ones in every version. */
static void on_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    bool only_odd = code == JWRN_ADOBE_XFORM || code == JWRN_BOGUS_PROGRESSION ||
                    code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0)
        fail(jpeg, only_odd ? HR_ERROR_DATA : HR_ERROR_DAMAGED);
}

typedef struct scans {
    size_t count;
    bool ended; /* by the end-of-image marker */
    bool plain; /* no other marker comes before that */
} scans;

/* Where a marker may start. Most bytes of 0xff are stuffed, too many to stop for each. */
static const uint8_t *next_marker(const uint8_t *data, const uint8_t *end) {
    for (; end - data > STRETCH; data += STRETCH) {
        uint8_t after = 0;
        for (size_t index = 0; index < STRETCH; index++)
            after |= data[index + 1] & (uint8_t) - (data[index] == 0xff);
        if (after)
            break;
    }
    return memchr(data, 0xff, (size_t)(end - data) - 1);
}

/* Walks the markers from the first scan's data on, as libjpeg will. */
static scans survey(const uint8_t *data, size_t size) {
    scans found = {.count = 1, .plain = true};
    const uint8_t *end = data + size;
    while (!found.ended && end - data >= 2 && (data = next_marker(data, end))) {
        uint8_t marker = *++data;
        found.ended = marker == JPEG_EOI;
        if (marker == 0 || marker == 0xff || (marker >= JPEG_RST0 && marker <= JPEG_EOI)) {
            found.plain &= marker != START_OF_IMAGE;
            continue;
        }
        found.plain = false;
        found.count += marker == START_OF_SCAN;
        ptrdiff_t length = end - data > 2 && marker != TEMPORARY ? data[1] << 8 | data[2] : 0;
        data += length < end - data ? length : end - data;
    }
    return found;
}

/* Narrows the decoder to the region's columns, and returns the first column that it gives. */
static JDIMENSION crop_columns(j_decompress_ptr jpeg, const hr_region *region) {
    /* Chroma is interpolated between neighbours, so the columns at a cropped edge differ from
     * those of a full decode: keep spare ones. A strip only two chroma samples wide would even
     * get another kind of interpolation. */
    int spare = jpeg->max_h_samp_factor > 1 ? 2 * jpeg->max_h_samp_factor + 1 : 0;
    JDIMENSION left = (JDIMENSION)(region->left > spare ? region->left - spare : 0);
    JDIMENSION right = (JDIMENSION)(region->left + region->width + spare);
    JDIMENSION width = (right < jpeg->output_width ? right : jpeg->output_width) - left;
    jpeg_crop_scanline(jpeg, &left, &width);
    return left;
}

static hr_status read_region(decoder *self, hr_decoding *decoding, const hr_region *region) {
    j_decompress_ptr jpeg = &self->jpeg;
    /* The smoothing of a progressive file that lacks its last scans varies between versions. */
    if (jpeg->progressive_mode)
        for (int component = 0; component < jpeg->num_components; component++)
            for (int coefficient = 0; coefficient < DCTSIZE2; coefficient++)
                if (jpeg->coef_bits[component][coefficient])
                    return HR_FAIL(self->error, HR_ERROR_DATA, "lacks progressive scans");

    bool crops = self->method >= HR_JPEG_CROPPED;
    JDIMENSION left = crops ? crop_columns(jpeg, region) : 0;
    if (!jpeg_has_multiple_scans(jpeg) && self->method == HR_JPEG_OWN_HUFFMAN)
        hr_huffman_take_over(jpeg, decoding->file, left, (size_t)left + jpeg->output_width);
    size_t stride = (size_t)jpeg->output_width * 3;
    uint8_t *data = hr_scratch_reserve(decoding->scratch, (size_t)region->height, stride);
    if (!data)
        return hr_short_of_memory(self->error);
    for (JDIMENSION above = (JDIMENSION)region->top; above;) {
        JDIMENSION count = crops ? jpeg_skip_scanlines(jpeg, above)
                                 : jpeg_read_scanlines(jpeg, (JSAMPROW[]){data}, 1);
        if (!count || count > above)
            return HR_FAIL(self->error, HR_ERROR_DATA, "ends above the crop");
        above -= count;
    }
    for (size_t row = 0; row < (size_t)region->height;) {
        JSAMPROW rows[ROWS_AT_ONCE];
        JDIMENSION count = 0;
        for (; count < ROWS_AT_ONCE && row + count < (size_t)region->height; count++)
            rows[count] = data + (row + count) * stride;
        count = jpeg_read_scanlines(jpeg, rows, count);
        if (!count)
            return HR_FAIL(self->error, HR_ERROR_DATA, "ends within the crop");
        row += count;
    }
    decoding->pixels = (hr_pixels){.data = data + ((size_t)region->left - left) * 3,
                                   .stride = stride,
                                   .width = region->width,
                                   .height = region->height};
    return HR_OK;
}

static hr_status decode(decoder *self, hr_decoding *decoding) {
    j_decompress_ptr jpeg = &self->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, decoding->file.data, decoding->file.size);
    jpeg_read_header(jpeg, TRUE);
    scans found = survey(jpeg->src->next_input_byte, jpeg->src->bytes_in_buffer);
    bool several = jpeg_has_multiple_scans(jpeg);
    if (decoding->only_vouches && (several || jpeg->arith_code))
        return HR_FAIL(self->error, HR_ERROR_DATA, "is not a baseline JPEG");
    if (several && found.count > MAX_SCANS)
        return HR_FAIL(self->error, HR_ERROR_LIMIT, "has %zu scans, and the limit is %d",
                       found.count, MAX_SCANS);
    if (jpeg->data_precision != 8 || (jpeg->num_components != 1 && jpeg->num_components != 3))
        return HR_FAIL(self->error, HR_ERROR_DATA, "is not an 8-bit grey or colour JPEG");
    /* Before 3.0, libjpeg-turbo crops a reduced image wrongly under some rarer samplings. */
    bool reducible = jpeg->max_h_samp_factor <= 2 && jpeg->max_v_samp_factor <= 2;
    hr_part part;
    hr_status status = hr_decode_choose(decoding, jpeg->image_width, jpeg->image_height, reducible,
                                        &part, self->error);
    if (status)
        return status;
    /* Decoding stops below the crop, so a truncated file would fail or pass by the crop's luck. */
    if (!several && !(found.ended && found.plain))
        return HR_FAIL(self->error, HR_ERROR_DAMAGED, "is a truncated or damaged JPEG");
    jpeg->out_color_space = JCS_EXT_RGB;
    jpeg->scale_num = 1;
    jpeg->scale_denom = 1U << part.halvings;
    jpeg_start_decompress(jpeg);
    return decoding->only_vouches ? HR_OK : read_region(self, decoding, &part.region);
}

static hr_status guarded(decoder *self, hr_decoding *decoding) {
    if (setjmp(self->escape))
        return self->status;
    return decode(self, decoding);
}

/* A decompressor is not reused: it would lend one file's tables to the next that lacks them. */
hr_status hr_decode_jpeg_by(hr_jpeg_method method, hr_decoding *decoding, hr_error *error) {
    decoder self = {.method = method, .error = error};
    self.jpeg.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = on_error;
    self.errors.emit_message = on_message;
    hr_status status = guarded(&self, decoding);
    jpeg_destroy_decompress(&self.jpeg);
    return status;
}

hr_status hr_decode_jpeg(hr_decoding *decoding, hr_error *error) {
    hr_jpeg_method method = hr_jpeg_best_method();
    bool is_held_back = decoding->stock && method == HR_JPEG_OWN_HUFFMAN;
    return hr_decode_jpeg_by(is_held_back ? HR_JPEG_CROPPED : method, decoding, error);
}

static hr_status note_header(void *context, const hr_header *header, hr_part *part,
                             hr_error *error) {
    (void)error;
    *(hr_header *)context = *header;
    *part = (hr_part){.region = {0, 0, 1, 1}};
    return HR_OK;
}

bool hr_jpeg_vouch(hr_bytes file, hr_header *header) {
    hr_decoding decoding = {
        .file = file, .choose = note_header, .context = header, .only_vouches = true};
    return file.size && !hr_decode_jpeg(&decoding, &(hr_error){0});
}
