#include "datasets/huffman.h"

#include <stdint.h>
#include <string.h>

#include <jerror.h>

#define LOOKAHEAD 11
#define LONGEST_CODE 16
#define END_OF_BLOCK 128 /* a run past which no other one reaches */
/* An MCU is read before its end is checked, and a code with its value has at most four bytes. */
#define PADDING (D_MAX_BLOCKS_IN_MCU * DCTSIZE2 * 4 + 16)
#define INLINE static inline __attribute__((always_inline))

/* The start of this structure has been the same from libjpeg 6b to libjpeg-turbo 3. */
struct jpeg_entropy_decoder {
    void (*start_pass)(j_decompress_ptr jpeg);
    boolean (*decode_mcu)(j_decompress_ptr jpeg, JBLOCKROW *blocks);
};

typedef struct symbol {
    uint8_t total; /* the bits of the code and of its value; 0 if the code is longer, or is none */
    uint8_t step;  /* to the next coefficient */
    uint8_t length, size;
} symbol;

typedef struct table {
    symbol quick[1 << LOOKAHEAD];
    symbol all[256];
    /* For each length: the first code past it, and what leads from a code to its symbol. */
    uint32_t ends[LONGEST_CODE + 1], offsets[LONGEST_CODE + 1];
} table;

typedef struct reader {
    const uint8_t *next;
    uint64_t bits; /* from the top; at least 25 are there between symbols */
    unsigned count;
} reader;

typedef struct decoder {
    reader input;
    const uint8_t *end;
    size_t column, first, last; /* in MCUs */
    unsigned levels[MAX_COMPS_IN_SCAN];
    table tables[2][NUM_HUFF_TBLS];
    uint8_t data[];
} decoder;

static const uint8_t zigzag[DCTSIZE2] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

static bool build(table *self, const JHUFF_TBL *given, bool alternating) {
    memset(self->quick, 0, sizeof self->quick);
    uint32_t code = 0;
    uint32_t index = 0;
    for (unsigned length = 1; given && length <= LONGEST_CODE; length++, code *= 2) {
        self->offsets[length] = index - code;
        self->ends[length] = code + given->bits[length];
        for (; code < self->ends[length]; code++, index++) {
            if (index > UINT8_MAX || code >> length || (!alternating && given->huffval[index] > 15))
                return false;
            unsigned size = given->huffval[index] & 15U;
            unsigned run = given->huffval[index] >> 4U;
            unsigned step = size || run == 15 ? run + 1 : END_OF_BLOCK;
            self->all[index] =
                (symbol){(uint8_t)(length + size), (uint8_t)step, (uint8_t)length, (uint8_t)size};
            for (uint32_t low = 0; length <= LOOKAHEAD && !(low >> (LOOKAHEAD - length)); low++)
                self->quick[code << (LOOKAHEAD - length) | low] = self->all[index];
        }
    }
    return given != NULL;
}

__attribute__((noinline)) static const symbol *find_long(j_decompress_ptr jpeg, const table *codes,
                                                         uint64_t bits) {
    for (unsigned length = LOOKAHEAD + 1; length <= LONGEST_CODE; length++) {
        uint32_t code = (uint32_t)(bits >> (64 - length));
        if (code < codes->ends[length])
            return &codes->all[code + codes->offsets[length]];
    }
    ERREXIT(jpeg, JWRN_HUFF_BAD_CODE);
    return codes->all;
}

INLINE void refill(reader *input) {
    uint64_t word = 0;
    memcpy(&word, input->next, sizeof word);
    input->bits |= __builtin_bswap64(word) >> input->count;
    input->next += (63 - input->count) / 8;
    input->count |= 56;
}

/* The table is looked up while the bits are refilled. */
INLINE const symbol *read_symbol(j_decompress_ptr jpeg, reader *input, const table *codes,
                                 int *value) {
    const symbol *found = &codes->quick[input->bits >> (64 - LOOKAHEAD)];
    refill(input);
    if (__builtin_expect(!found->total, 0))
        found = find_long(jpeg, codes, input->bits);
    /* A value whose first bit is 0 is negative, and stored as its complement. */
    uint64_t rest = input->bits << found->length;
    uint64_t negative = (rest >> 63) - 1;
    *value = (int)((((rest ^ negative) >> 1 >> (63 - found->size)) ^ negative) - negative);
    input->bits <<= found->total;
    input->count -= found->total;
    return found;
}

/* Without a block it only finds the end. False for a run that leads out of the block. */
INLINE bool read_alternating(j_decompress_ptr jpeg, reader *input, const table *codes,
                             JCOEF *block) {
    int value = 0;
    size_t place = read_symbol(jpeg, input, codes, &value)->step;
    for (; place < DCTSIZE2 - 1; place += read_symbol(jpeg, input, codes, &value)->step)
        if (block)
            block[zigzag[place]] = (JCOEF)value;
    if (block && place == DCTSIZE2 - 1)
        block[place] = (JCOEF)value;
    return place == DCTSIZE2 - 1 || place >= END_OF_BLOCK;
}

INLINE boolean read_mcu(j_decompress_ptr jpeg, JBLOCKROW *blocks) {
    decoder *self = jpeg->client_data;
    reader input = self->input;
    bool wanted = blocks && self->column >= self->first && self->column <= self->last;
    self->column = self->column + 1 < jpeg->MCUs_per_row ? self->column + 1 : 0;
    for (int index = 0; index < jpeg->blocks_in_MCU; index++) {
        int member = jpeg->MCU_membership[index];
        const jpeg_component_info *component = jpeg->cur_comp_info[member];
        const table *codes = &self->tables[1][component->ac_tbl_no];
        int difference = 0;
        read_symbol(jpeg, &input, &self->tables[0][component->dc_tbl_no], &difference);
        self->levels[member] += (unsigned)difference;
        JCOEF *block = wanted ? blocks[index][0] : NULL;
        if (block)
            block[0] = (JCOEF)self->levels[member];
        if (!(block ? read_alternating(jpeg, &input, codes, block)
                    : read_alternating(jpeg, &input, codes, NULL)))
            ERREXIT(jpeg, JWRN_HUFF_BAD_CODE);
    }
    if (input.next - input.count / 8 > self->end)
        ERREXIT(jpeg, JWRN_HIT_MARKER);
    self->input = input;
    return TRUE;
}

static boolean read_mcu_plainly(j_decompress_ptr jpeg, JBLOCKROW *blocks) {
    return read_mcu(jpeg, blocks);
}

#ifdef __x86_64__
__attribute__((target("bmi2"))) static boolean read_mcu_with_bmi2(j_decompress_ptr jpeg,
                                                                  JBLOCKROW *blocks) {
    return read_mcu(jpeg, blocks);
}
#endif

/* The end of the copy, or NULL if the first marker is not the image's end. */
static uint8_t *unstuff(const uint8_t *from, const uint8_t *end, uint8_t *to) {
    for (const uint8_t *mark = NULL; end - from >= 2; from = mark + 2) {
        mark = memchr(from, 0xff, (size_t)(end - from) - 1);
        if (!mark)
            break;
        memcpy(to, from, (size_t)(mark - from));
        to += mark - from;
        if (mark[1])
            return mark[1] == JPEG_EOI ? to : NULL;
        *to++ = 0xff;
    }
    return NULL;
}

static bool build_tables(decoder *self, j_decompress_ptr jpeg) {
    bool built[2][NUM_HUFF_TBLS] = {0};
    for (int index = 0; index < 2 * jpeg->comps_in_scan; index++) {
        bool alternating = index % 2;
        const jpeg_component_info *component = jpeg->cur_comp_info[index / 2];
        int number = alternating ? component->ac_tbl_no : component->dc_tbl_no;
        JHUFF_TBL **given = alternating ? jpeg->ac_huff_tbl_ptrs : jpeg->dc_huff_tbl_ptrs;
        if (number < 0 || number >= NUM_HUFF_TBLS ||
            !(built[alternating][number] ||
              build(&self->tables[alternating][number], given[number], alternating)))
            return false;
        built[alternating][number] = true;
    }
    return true;
}

void hr_huffman_take_over(j_decompress_ptr jpeg, size_t left, size_t right) {
    if (LIBJPEG_TURBO_VERSION_NUMBER >= 4000000 || jpeg->arith_code || jpeg->restart_interval)
        return;
    const uint8_t *scan = jpeg->src->next_input_byte;
    size_t size = jpeg->src->bytes_in_buffer;
    decoder *self =
        jpeg->mem->alloc_large((j_common_ptr)jpeg, JPOOL_IMAGE, sizeof *self + size + PADDING);
    uint8_t *end = build_tables(self, jpeg) ? unstuff(scan, scan + size, self->data) : NULL;
    if (!end)
        return;
    self->end = memset(end, 0, PADDING);
    self->input = (reader){.next = self->data};
    refill(&self->input);
    memset(self->levels, 0, sizeof self->levels);
    size_t blocks = jpeg->comps_in_scan > 1 ? (size_t)jpeg->max_h_samp_factor : 1;
    size_t width = blocks * DCTSIZE * jpeg->scale_num / jpeg->scale_denom;
    self->column = 0;
    self->first = left / width;
    self->last = (right - 1) / width;
    jpeg->client_data = self;
    jpeg->entropy->decode_mcu = read_mcu_plainly;
#ifdef __x86_64__
    if (__builtin_cpu_supports("bmi2"))
        jpeg->entropy->decode_mcu = read_mcu_with_bmi2;
#endif
}
