#include "datasets/huffman.h"

#include <stdint.h>
#include <string.h>

#include <jerror.h>

#define LOOKAHEAD 10 /* with more, the tables crowd each other out of the first cache */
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

/* The symbols that one look-up finds: a whole first one, and the code of a last one. Where there is
 * room for one only, it is both. */
typedef struct pair {
    uint8_t total, step; /* of both; 0 as in a symbol */
    uint8_t first_total, first_step;
    uint8_t length, size; /* the bits before the last value, and its own */
    int16_t first_value;
} pair;

typedef struct table {
    pair pairs[1 << LOOKAHEAD]; /* of alternating coefficients only */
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

/* What one of an MCU's blocks is read with. */
typedef struct member {
    const table *differences, *alternating;
    unsigned *level;
} member;

typedef struct decoder {
    reader input;
    const uint8_t *end;
    size_t column, first, last; /* in MCUs */
    unsigned levels[MAX_COMPS_IN_SCAN];
    member members[D_MAX_BLOCKS_IN_MCU];
    table tables[2][NUM_HUFF_TBLS];
    uint8_t data[];
} decoder;

/* What falls past the block's end goes to the first coefficient, which is therefore written last.
 */
static const uint8_t zigzag[DCTSIZE2 + DCTSIZE * 2 + END_OF_BLOCK] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

/* A value whose first bit is 0 is negative, and stored as its complement. */
INLINE int value_at(uint64_t bits, unsigned length, unsigned size) {
    uint64_t rest = bits << length;
    uint64_t negative = (rest >> 63) - 1;
    return (int)((((rest ^ negative) >> 1 >> (63 - size)) ^ negative) - negative);
}

INLINE pair alone(symbol one) {
    return (pair){one.total, one.step, one.total, one.step, one.length, one.size, 0};
}

static void build_pairs(table *self) {
    for (size_t index = 0; index < 1 << LOOKAHEAD;) {
        const symbol first = self->quick[index];
        const pair single = alone(first);
        if (!first.total || first.total >= LOOKAHEAD || first.step == END_OF_BLOCK) {
            self->pairs[index++] = single;
            continue;
        }
        pair both = single;
        both.first_value =
            (int16_t)value_at((uint64_t)index << (64 - LOOKAHEAD), first.length, first.size);
        for (size_t rest = 0; rest < 1 << LOOKAHEAD; rest += (size_t)1 << first.total) {
            const symbol last = self->quick[rest];
            both.total = (uint8_t)(first.total + last.total);
            both.step = (uint8_t)(first.step + last.step);
            both.length = (uint8_t)(first.total + last.length);
            both.size = last.size;
            self->pairs[index++] = last.total && both.length <= LOOKAHEAD ? both : single;
        }
    }
}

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
    if (alternating)
        build_pairs(self);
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

/* Here and below, the table is looked up while the bits are refilled. */
INLINE int read_difference(j_decompress_ptr jpeg, reader *input, const table *codes) {
    const symbol *found = &codes->quick[input->bits >> (64 - LOOKAHEAD)];
    refill(input);
    if (__builtin_expect(!found->total, 0))
        found = find_long(jpeg, codes, input->bits);
    int value = value_at(input->bits, found->length, found->size);
    input->bits <<= found->total;
    input->count -= found->total;
    return value;
}

/* Without a block it only finds the end. False for a run that leads out of the block. */
INLINE bool read_alternating(j_decompress_ptr jpeg, reader *input, const table *codes,
                             JCOEF *block) {
    size_t place = 0;
    size_t first = 0;
    uint64_t before = 0;
    pair rare;
    const pair *found = NULL;
    do {
        found = &codes->pairs[input->bits >> (64 - LOOKAHEAD)];
        refill(input);
        if (__builtin_expect(!found->total, 0)) {
            rare = alone(*find_long(jpeg, codes, input->bits));
            found = &rare;
        }
        before = input->bits;
        input->bits <<= found->total;
        input->count -= found->total;
        first = place + found->first_step;
        place += found->step;
        if (block) {
            int last = value_at(before, found->length, found->size);
            size_t other = zigzag[place];
            block[zigzag[first]] = found->first_value;
            block[other] = (JCOEF)last;
        }
    } while (place < DCTSIZE2 - 1);
    /* After a block's last coefficient, what seemed a symbol belongs to the next block. */
    if (first >= DCTSIZE2 - 1 && first < END_OF_BLOCK) {
        input->bits = before << found->first_total;
        input->count += (unsigned)(found->total - found->first_total);
        place = first;
    }
    return place == DCTSIZE2 - 1 || place >= END_OF_BLOCK;
}

INLINE boolean read_mcu(j_decompress_ptr jpeg, JBLOCKROW *blocks) {
    decoder *self = jpeg->client_data;
    reader input = self->input;
    bool wanted = blocks && self->column >= self->first && self->column <= self->last;
    self->column = self->column + 1 < jpeg->MCUs_per_row ? self->column + 1 : 0;
    for (int index = 0; index < jpeg->blocks_in_MCU; index++) {
        const member *own = &self->members[index];
        const table *codes = own->alternating;
        *own->level += (unsigned)read_difference(jpeg, &input, own->differences);
        JCOEF *block = wanted ? blocks[index][0] : NULL;
        if (!(block ? read_alternating(jpeg, &input, codes, block)
                    : read_alternating(jpeg, &input, codes, NULL)))
            ERREXIT(jpeg, JWRN_HUFF_BAD_CODE);
        if (block)
            block[0] = (JCOEF)*own->level;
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
__attribute__((target("bmi2,movbe"))) static boolean read_mcu_with_bmi2(j_decompress_ptr jpeg,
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
    for (int index = 0; index < jpeg->blocks_in_MCU; index++) {
        int number = jpeg->MCU_membership[index];
        const jpeg_component_info *component = jpeg->cur_comp_info[number];
        self->members[index] =
            (member){&self->tables[0][component->dc_tbl_no], &self->tables[1][component->ac_tbl_no],
                     &self->levels[number]};
    }
    self->column = 0;
    self->first = left / width;
    self->last = (right - 1) / width;
    jpeg->client_data = self;
    jpeg->entropy->decode_mcu = read_mcu_plainly;
#ifdef __x86_64__
    if (__builtin_cpu_supports("bmi2")) /* every such CPU has MOVBE */
        jpeg->entropy->decode_mcu = read_mcu_with_bmi2;
#endif
}
