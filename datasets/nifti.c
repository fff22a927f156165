/* The headers of NIfTI-1 and NIfTI-2. As in nibabel's array, the voxels are not reoriented. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "datasets/volume.h"

#define LONGEST_HEADER 540

/* Where a version keeps its fields. */
typedef struct layout {
    uint32_t size;
    size_t magic, type, dimensions, start, scale;
    uint8_t integer_bits, real_bits;
} layout;

static const layout layouts[] = {{348, 344, 70, 40, 108, 112, 16, 32},
                                 {LONGEST_HEADER, 4, 12, 16, 168, 176, 64, 64}};

typedef struct header {
    uint8_t bytes[LONGEST_HEADER];
    const layout *version;
    bool swapped;
} header;

static uint64_t bits_at(const header *self, size_t offset, unsigned width) {
    uint64_t bits = 0;
    memcpy(&bits, self->bytes + offset, width / 8);
    return self->swapped ? __builtin_bswap64(bits) >> (64 - width) : bits;
}

static int64_t dimension(const header *self, size_t index) {
    unsigned width = self->version->integer_bits;
    uint64_t bits = bits_at(self, self->version->dimensions + index * width / 8, width);
    return width == 16 ? (int16_t)bits : (int64_t)bits;
}

static double real_at(const header *self, size_t offset) {
    union {
        uint64_t bits;
        double real;
        float single;
    } value = {bits_at(self, offset, self->version->real_bits)};
    return self->version->real_bits == 32 ? value.single : value.real;
}

static hr_status read_type(hr_volume *volume, uint64_t code, hr_error *error) {
    static const struct {
        uint16_t code;
        hr_dtype dtype;
    } types[] = {{2, {HR_UNSIGNED, 8}},    {4, {HR_SIGNED, 16}},     {8, {HR_SIGNED, 32}},
                 {16, {HR_FLOAT, 32}},     {64, {HR_FLOAT, 64}},     {256, {HR_SIGNED, 8}},
                 {512, {HR_UNSIGNED, 16}}, {768, {HR_UNSIGNED, 32}}, {1024, {HR_SIGNED, 64}},
                 {1280, {HR_UNSIGNED, 64}}};
    for (size_t index = 0; index < sizeof types / sizeof *types; index++)
        if (types[index].code == code) {
            volume->dtype = types[index].dtype;
            return HR_OK;
        }
    return HR_FAIL(error, HR_ERROR_DATA,
                   "has the NIfTI datatype %" PRIu64 ", which is not of plain real numbers", code);
}

static hr_status read_shape(hr_volume *volume, const header *self, hr_error *error) {
    int64_t count = dimension(self, 0);
    if (count < 1 || count > 7)
        return HR_FAIL(error, HR_ERROR_DATA, "has a NIfTI header with %" PRId64 " axes", count);
    int64_t sides[3] = {1, 1, 1};
    int64_t channels = 1;
    for (size_t axis = 0; axis < (size_t)count; axis++) {
        int64_t side = dimension(self, axis + 1);
        if (axis >= 3 && side != 1 && channels != 1)
            return HR_FAIL(error, HR_ERROR_DATA, "has more than one axis beyond those of space");
        if (axis < 3)
            sides[axis] = side;
        else if (side != 1)
            channels = side;
    }
    return hr_volume_set_shape(volume, channels, sides, error);
}

static hr_status read_fields(hr_volume *volume, const header *self, hr_error *error) {
    const layout *version = self->version;
    const uint8_t *magic = self->bytes + version->magic;
    if (magic[0] != 'n' || magic[1] != '+')
        return HR_FAIL(error, HR_ERROR_DATA,
                       "is a header whose voxels are in another file; save it as one .nii file");
    double start = version == layouts ? real_at(self, version->start)
                                      : (double)bits_at(self, version->start, 64);
    /* By the standard, the voxels never start before the four bytes that follow the header. */
    start = start < version->size + 4 ? version->size + 4 : start;
    double slope = real_at(self, version->scale);
    double intercept = real_at(self, version->scale + version->real_bits / 8U);
    bool scaled = isfinite(slope) && slope != 0;
    if (!(start <= UINT32_MAX) || (scaled && !isfinite(intercept)))
        return HR_FAIL(error, HR_ERROR_DATA,
                       "has a NIfTI header with vox_offset %g and scl_inter %g", start, intercept);
    volume->start = (uint64_t)start;
    volume->slope = scaled ? slope : 1;
    volume->intercept = scaled ? intercept : 0;
    volume->swapped = self->swapped;
    volume->reversed = true;
    hr_status status = read_type(volume, bits_at(self, version->type, 16), error);
    return status ? status : read_shape(volume, self, error);
}

hr_status hr_volume_read_nifti(hr_volume *volume, hr_error *error) {
    header self = {0};
    uint32_t size = 0;
    hr_status status = hr_file_reader_read(&volume->reader, 0, &size, sizeof size, error);
    if (status)
        return status;
    for (size_t index = 0; index < 2; index++)
        if (size == layouts[index].size || __builtin_bswap32(size) == layouts[index].size)
            self.version = &layouts[index];
    if (!self.version)
        return HR_FAIL(error, HR_ERROR_DATA, "is neither a .npy nor a NIfTI file");
    self.swapped = size != self.version->size;
    status = hr_file_reader_read(&volume->reader, 0, self.bytes, self.version->size, error);
    return status ? status : read_fields(volume, &self, error);
}
