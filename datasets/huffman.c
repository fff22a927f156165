#include "datasets/huffman.h"

#include <assert.h>
#include <stdint.h>
#include <string.h>

#include <jerror.h>

#include "datasets/jpeg_index.h"

#define LOOKAHEAD 10 /* with more, the tables crowd each other out of the first cache */
#define LONGEST_CODE 16
#define END_OF_BLOCK 128 /* a run past which no other one reaches */
/* An MCU is read before its end is checked, and a code with its value has at most four bytes. */
#define PADDING (D_MAX_BLOCKS_IN_MCU * DCTSIZE2 * 4 + 16)
/* A mark has the position in bits, and below that the three components' levels. */
#define LEVEL_BITS 12
#define POSITION_SHIFT (3 * LEVEL_BITS)
#define LONGEST_MARKED ((size_t)1 << (64 - POSITION_SHIFT - 3)) /* bytes */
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
    const uint8_t *end, *limit; /* of the data, and of its part between two restart markers */
    /* In MCUs: the one that libjpeg asks for next, that the input is at, and that has a mark. */
    size_t asked, at, marked;
    size_t column, first, last;
    hr_marks *marks; /* may be NULL */
    bool restarts;   /* the marks are the file's own */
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

/* Without a block it only finds the end. False for a run that leads out of the block. The next
 * look-up comes before the stores, since some CPUs hold a load back until they know where those go.
 */
INLINE bool read_alternating(j_decompress_ptr jpeg, reader *input, const table *codes,
                             JCOEF *block) {
    size_t place = 0;
    size_t first = 0;
    uint64_t before = 0;
    const pair *found = NULL;
    pair rare;
    const pair *next = &codes->pairs[input->bits >> (64 - LOOKAHEAD)];
    unsigned total = next->total;
    refill(input);
    do {
        found = next;
        if (__builtin_expect(!total, 0)) {
            rare = alone(*find_long(jpeg, codes, input->bits));
            found = &rare;
            total = rare.total;
        }
        before = input->bits;
        input->bits <<= total;
        input->count -= total;
        first = place + found->first_step;
        place += found->step;
        next = &codes->pairs[input->bits >> (64 - LOOKAHEAD)];
        total = next->total;
        if (place < DCTSIZE2 - 1)
            refill(input);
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

static size_t position_of(const decoder *self) {
    return (size_t)(self->input.next - self->data) * 8 - self->input.count;
}

static uint64_t mark_at(const decoder *self, size_t number) {
    return atomic_load_explicit(&self->marks->at[number], memory_order_relaxed);
}

static void expect_mark(decoder *self, size_t number) {
    bool exists = self->marks && number < self->marks->count;
    self->marked = exists ? (number + 1) * self->marks->stride : SIZE_MAX;
    self->limit = exists && self->restarts
                      ? self->data + (mark_at(self, number) >> POSITION_SHIFT) / 8
                      : self->end;
}

/* False if the mark is not known. */
static bool jump_to(decoder *self, size_t number) {
    uint64_t mark = mark_at(self, number);
    size_t position = mark >> POSITION_SHIFT;
    if (!mark || position / 8 > (size_t)(self->end - self->data))
        return false;
    self->input = (reader){.next = self->data + position / 8};
    refill(&self->input);
    self->input.bits <<= position % 8;
    self->input.count -= position % 8;
    for (unsigned index = 0; index < 3; index++)
        self->levels[index] =
            (unsigned)((int64_t)(mark << (64 - (index + 1) * LEVEL_BITS)) >> (64 - LEVEL_BITS));
    self->at = (number + 1) * self->marks->stride;
    expect_mark(self, number + 1);
    return true;
}

static void pass_mark(j_decompress_ptr jpeg, decoder *self) {
    assert(self->marks);
    size_t number = self->at / self->marks->stride - 1;
    if (self->restarts) {
        if (self->data + (position_of(self) + 7) / 8 != self->limit || !jump_to(self, number))
            ERREXIT2(jpeg, JWRN_EXTRANEOUS_DATA, 1, JPEG_RST0 + (int)(number % 8));
        return;
    }
    uint64_t mark = (uint64_t)position_of(self) << POSITION_SHIFT;
    bool fits = true;
    for (unsigned index = 0; index < 3; index++) {
        fits &= self->levels[index] + (1U << (LEVEL_BITS - 1)) < 1U << LEVEL_BITS;
        mark |= (uint64_t)(self->levels[index] % (1U << LEVEL_BITS)) << index * LEVEL_BITS;
    }
    if (fits && !mark_at(self, number))
        atomic_store_explicit(&self->marks->at[number], mark, memory_order_relaxed);
    expect_mark(self, number + 1);
}

/* Without blocks it only finds the end. */
INLINE void read_mcu(j_decompress_ptr jpeg, decoder *self, JBLOCKROW *blocks) {
    if (self->at == self->marked)
        pass_mark(jpeg, self);
    reader input = self->input;
    for (int index = 0; index < jpeg->blocks_in_MCU; index++) {
        const member *own = &self->members[index];
        *own->level += (unsigned)read_difference(jpeg, &input, own->differences);
        JCOEF *block = blocks ? blocks[index][0] : NULL;
        if (blocks && !block)
            __builtin_unreachable();
        if (!read_alternating(jpeg, &input, own->alternating, block))
            ERREXIT(jpeg, JWRN_HUFF_BAD_CODE);
        if (block)
            block[0] = (JCOEF)*own->level;
    }
    if (input.next - input.count / 8 > self->limit)
        ERREXIT(jpeg, JWRN_HIT_MARKER);
    self->input = input;
    self->at++;
}

/* To the last known mark up to that MCU, if it lies ahead. */
static void jump_towards(decoder *self, size_t mcu) {
    size_t passed = mcu / self->marks->stride;
    for (passed = passed < self->marks->count ? passed : self->marks->count;
         passed * self->marks->stride > self->at && !jump_to(self, passed - 1);)
        passed--;
}

/* An MCU that no pixel depends on is not read until one behind it is wanted. */
INLINE boolean give_mcu(j_decompress_ptr jpeg, JBLOCKROW *blocks) {
    decoder *self = jpeg->client_data;
    size_t mcu = self->asked++;
    bool wanted = blocks && self->column >= self->first && self->column <= self->last;
    self->column = self->column + 1 < jpeg->MCUs_per_row ? self->column + 1 : 0;
    if (!wanted)
        return TRUE;
    if (self->at < mcu && self->marks)
        jump_towards(self, mcu);
    while (self->at < mcu)
        read_mcu(jpeg, self, NULL);
    read_mcu(jpeg, self, blocks);
    return TRUE;
}

static boolean give_mcu_plainly(j_decompress_ptr jpeg, JBLOCKROW *blocks) {
    return give_mcu(jpeg, blocks);
}

#ifdef __x86_64__
__attribute__((target("bmi2,movbe"))) static boolean give_mcu_with_bmi2(j_decompress_ptr jpeg,
                                                                        JBLOCKROW *blocks) {
    return give_mcu(jpeg, blocks);
}
#endif

/* The end of the copy; NULL unless the markers are the restarts, in turn, and the image's end. */
static uint8_t *unstuff(const uint8_t *from, const uint8_t *end, uint8_t *copy,
                        hr_marks *restarts) {
    size_t found = 0;
    size_t expected = restarts ? restarts->count : 0;
    uint8_t *to = copy;
    for (const uint8_t *mark = NULL; end - from >= 2; from = mark + 2) {
        mark = memchr(from, 0xff, (size_t)(end - from) - 1);
        if (!mark)
            break;
        memcpy(to, from, (size_t)(mark - from));
        to += mark - from;
        if (!mark[1])
            *to++ = 0xff;
        else if (found < expected && mark[1] == JPEG_RST0 + found % 8 && to > copy)
            atomic_init(&restarts->at[found++], (uint64_t)(to - copy) * 8 << POSITION_SHIFT);
        else
            return mark[1] == JPEG_EOI && found == expected ? to : NULL;
    }
    return NULL;
}

static hr_marks *make_room_for_restarts(j_decompress_ptr jpeg, size_t mcus) {
    size_t count = (mcus - 1) / jpeg->restart_interval;
    hr_marks *marks = jpeg->mem->alloc_large((j_common_ptr)jpeg, JPOOL_IMAGE,
                                             sizeof *marks + count * sizeof marks->at[0]);
    marks->stride = jpeg->restart_interval;
    marks->count = (uint32_t)count;
    return marks;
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

void hr_huffman_take_over(j_decompress_ptr jpeg, hr_bytes file, size_t left, size_t right) {
    const uint8_t *scan = jpeg->src->next_input_byte;
    size_t size = jpeg->src->bytes_in_buffer;
    size_t mcus = (size_t)jpeg->MCUs_per_row * jpeg->MCU_rows_in_scan;
    bool restarts = jpeg->restart_interval;
    if (LIBJPEG_TURBO_VERSION_NUMBER >= 4000000 || jpeg->arith_code ||
        (restarts && (size >= LONGEST_MARKED || mcus / jpeg->restart_interval > size)))
        return;
    decoder *self =
        jpeg->mem->alloc_large((j_common_ptr)jpeg, JPOOL_IMAGE, sizeof *self + size + PADDING);
    self->marks = restarts ? make_room_for_restarts(jpeg, mcus) : NULL;
    uint8_t *end =
        build_tables(self, jpeg) ? unstuff(scan, scan + size, self->data, self->marks) : NULL;
    if (!end)
        return;
    if (!restarts && size < LONGEST_MARKED)
        self->marks = hr_jpeg_index_marks(file, mcus);
    self->restarts = restarts;
    self->end = memset(end, 0, PADDING);
    expect_mark(self, 0);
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
    self->asked = self->at = self->column = 0;
    self->first = left / width;
    self->last = (right - 1) / width;
    jpeg->client_data = self;
    jpeg->entropy->decode_mcu = give_mcu_plainly;
#ifdef __x86_64__
    if (__builtin_cpu_supports("bmi2")) /* every such CPU has MOVBE */
        jpeg->entropy->decode_mcu = give_mcu_with_bmi2;
#endif
}
