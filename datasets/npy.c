/* NumPy's header, which is the text of a dictionary. */
#include <string.h>

#include "datasets/volume.h"

#define LONGEST_HEADER 10000 /* as in numpy.load */

/* The text after a key and its colon, or an empty one. */
static const char *value_of(const char *header, const char *key) {
    const char *found = strstr(header, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), "'\": ") : "";
}

static hr_status read_type(hr_volume *volume, const char *text, hr_error *error) {
    static const char kinds[] = "iubf";
    static const hr_number numbers[] = {HR_SIGNED, HR_UNSIGNED, HR_UNSIGNED, HR_FLOAT};
    size_t length = strcspn(text, "'\"");
    const char *kind = length == 3 && strchr("<>|=", text[0]) ? strchr(kinds, text[1]) : NULL;
    if (!kind || !strchr(*kind == 'f' ? "248" : "1248", text[2]))
        return HR_FAIL(error, HR_ERROR_DATA, "holds something other than plain real numbers");
    volume->dtype = (hr_dtype){(uint8_t)numbers[kind - kinds], (uint8_t)(8 * (text[2] - '0'))};
    volume->swapped = text[0] == '>';
    return HR_OK;
}

static hr_status read_shape(hr_volume *volume, const char *text, hr_error *error) {
    int64_t shape[4] = {0};
    size_t count = 0;
    if (*text != '(')
        return HR_FAIL(error, HR_ERROR_DATA, "has a .npy header without a shape");
    /* Python 2 wrote an L after each number. */
    for (text += 1 + strspn(text + 1, " "); *text != ')'; text += strspn(text, "L, "), count++) {
        char *end = NULL;
        shape[count % 4] = strtoll(text, &end, 10);
        if (end == text)
            return HR_FAIL(error, HR_ERROR_DATA, "has a .npy header with a damaged shape");
        text = end;
    }
    if (count != 3 && count != 4)
        return HR_FAIL(error, HR_ERROR_DATA,
                       "has %zu axes; a volume has 3, or 4 with the channels first", count);
    return hr_volume_set_shape(volume, count == 4 ? shape[0] : 1, shape + count - 3, error);
}

hr_status hr_volume_read_npy(hr_volume *volume, hr_error *error) {
    uint8_t head[12];
    hr_status status = hr_file_reader_read(&volume->reader, 0, head, sizeof head, error);
    if (status)
        return status;
    size_t prefix = head[6] == 1 ? 10 : 12;
    uint32_t length = 0;
    memcpy(&length, head + 8, prefix - 8);
    if (head[6] < 1 || head[6] > 3 || length > LONGEST_HEADER)
        return HR_FAIL(error, HR_ERROR_DATA, "has a .npy header of version %d and %u bytes",
                       head[6], length);
    char header[LONGEST_HEADER + 1];
    header[length] = '\0';
    volume->start = prefix + length;
    status = hr_file_reader_read(&volume->reader, prefix, header, length, error);
    if (status)
        return status;
    const char *order = value_of(header, "fortran_order");
    volume->reversed = volume->interleaved = !strncmp(order, "True", 4);
    if (!volume->reversed && strncmp(order, "False", 5) != 0)
        return HR_FAIL(error, HR_ERROR_DATA, "has a .npy header without fortran_order");
    status = read_type(volume, value_of(header, "descr"), error);
    return status ? status : read_shape(volume, value_of(header, "shape"), error);
}
