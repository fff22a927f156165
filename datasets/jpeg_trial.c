/* Has the loaded libjpeg write small images, and decodes parts of them by each method. */
#include <setjmp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include "datasets/jpeg.h"

#define WIDTH 75
#define HEIGHT 70
#define MOST_BYTES                                                                                 \
    32768 /* over twice what the noise takes, so libjpeg never replaces the buffer                 \
           */

typedef struct encoder {
    struct jpeg_compress_struct jpeg; /* first, so that `escape` can find the rest */
    struct jpeg_error_mgr errors;
    jmp_buf out;
    uint8_t *data;
    unsigned long size;
} encoder;

typedef struct form {
    int across, down; /* how many samples of brightness there are for each of colour */
    bool progressive; /* libjpeg-turbo 1.5 skips the rows of such a file wrongly */
    unsigned restart_interval;
} form;

static const form forms[] = {{2, 2, false, 0}, {2, 1, false, 3}, {1, 1, false, 0}, {2, 2, true, 0}};
/* They start within a row of blocks, at its edge, and past several. */
static const hr_region regions[] = {{0, 3, 20, 9}, {37, 16, 20, 20}, {50, 32, 25, 38}};

static void escape(j_common_ptr jpeg) {
    longjmp(((encoder *)jpeg)->out, 1);
}

static void write_noise(encoder *self, form kind) {
    j_compress_ptr jpeg = &self->jpeg;
    jpeg_create_compress(jpeg);
    jpeg_mem_dest(jpeg, &self->data, &self->size);
    jpeg->image_width = WIDTH;
    jpeg->image_height = HEIGHT;
    jpeg->input_components = 3;
    jpeg->in_color_space = JCS_RGB;
    jpeg_set_defaults(jpeg);
    jpeg->comp_info[0].h_samp_factor = kind.across;
    jpeg->comp_info[0].v_samp_factor = kind.down;
    jpeg->restart_interval = kind.restart_interval;
    if (kind.progressive)
        jpeg_simple_progression(jpeg);
    jpeg_start_compress(jpeg, TRUE);
    for (uint32_t noise = 1; jpeg->next_scanline < HEIGHT;) {
        JSAMPLE row[3 * WIDTH];
        for (size_t index = 0; index < sizeof row; index++) {
            noise = noise * 1664525U + 1013904223U;
            row[index] = (JSAMPLE)(index + (noise >> (24 + index / 48)));
        }
        jpeg_write_scanlines(jpeg, (JSAMPROW[]){row}, 1);
    }
    jpeg_finish_compress(jpeg);
}

static bool encode(encoder *self, form kind) {
    self->jpeg.err = jpeg_std_error(&self->errors);
    self->errors.error_exit = escape;
    if (setjmp(self->out))
        return false;
    write_noise(self, kind);
    return true;
}

static hr_status choose(void *region, const hr_header *header, hr_part *part, hr_error *error) {
    (void)header;
    (void)error;
    *part = (hr_part){.region = *(const hr_region *)region};
    return HR_OK;
}

static bool shows(const hr_pixels *part, const hr_pixels *whole, hr_region region) {
    bool same = true;
    for (size_t row = 0; row < (size_t)region.height; row++)
        same &= !memcmp(part->data + row * part->stride,
                        whole->data + ((size_t)region.top + row) * whole->stride +
                            3 * (size_t)region.left,
                        3 * (size_t)region.width);
    return same;
}

/* The best method, up to `method`, that decodes this file rightly. */
static hr_jpeg_method try_file(hr_bytes file, hr_jpeg_method method, hr_scratch memory[2]) {
    hr_region region = {0, 0, WIDTH, HEIGHT};
    hr_decoding whole = {.file = file, .choose = choose, .context = &region, .scratch = memory};
    hr_decoding part = whole;
    part.scratch = memory + 1;
    hr_error error;
    if (hr_decode_jpeg_by(HR_JPEG_PLAIN, &whole, &error))
        return 0;
    for (size_t index = 0; method > HR_JPEG_PLAIN && index < sizeof regions / sizeof *regions;) {
        region = regions[index];
        hr_status status = hr_decode_jpeg_by(method, &part, &error);
        if (status == HR_ERROR_MEMORY)
            return 0;
        if (!status && shows(&part.pixels, &whole.pixels, region))
            index++;
        else
            method--;
    }
    return method;
}

hr_jpeg_method hr_jpeg_try_methods(void) {
    hr_jpeg_method method = HR_JPEG_OWN_HUFFMAN;
    hr_scratch memory[2] = {{0}, {0}};
    for (size_t index = 0; method && index < sizeof forms / sizeof *forms; index++) {
        uint8_t file[MOST_BYTES];
        encoder self = {.data = file, .size = sizeof file};
        bool encoded = encode(&self, forms[index]);
        jpeg_destroy_compress(&self.jpeg);
        method = encoded ? try_file((hr_bytes){self.data, self.size}, method, memory) : 0;
    }
    hr_scratch_free(&memory[0]);
    hr_scratch_free(&memory[1]);
    return method;
}

/* Threads that race to be first each make the trial, so no lock is held across a fork. */
hr_jpeg_method hr_jpeg_best_method(void) {
    static _Atomic hr_jpeg_method known;
    hr_jpeg_method method = atomic_load_explicit(&known, memory_order_relaxed);
    if (!method && (method = hr_jpeg_try_methods()))
        atomic_store_explicit(&known, method, memory_order_relaxed);
    return method ? method : HR_JPEG_PLAIN;
}
