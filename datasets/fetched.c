#include "datasets/fetched.h"

#include <string.h>
#include <zlib.h>

hr_status hr_fetched_place(hr_bytes fetched, size_t index, hr_place *place, hr_error *error) {
    hr_part_head head = {0};
    hr_bytes data = {0};
    for (size_t at = 0, passed = 0; passed <= index; passed++) {
        if (fetched.size - at < sizeof head)
            return HR_OK;
        memcpy(&head, fetched.data + at, sizeof head);
        at += sizeof head;
        if (head.name_size > fetched.size - at || head.size > fetched.size - at - head.name_size)
            return HR_FAIL(error, HR_ERROR_DATA, "was garbled as it was fetched");
        data = (hr_bytes){fetched.data + at + head.name_size, head.size};
        at += head.name_size + head.size;
    }
    if (head.kind == HR_PART_NONE)
        return HR_OK;
    if (!place->path || head.offset != place->offset ||
        head.url_check != crc32_z(0, (const Bytef *)place->path, strlen(place->path)))
        return HR_FAIL(error, HR_ERROR_DATA, "is not what was fetched");
    if (head.kind == HR_PART_BYTES && data.size)
        *place = (hr_place){.body = data};
    else if (head.kind == HR_PART_FILE && data.size && !data.data[data.size - 1])
        *place = (hr_place){.path = (const char *)data.data,
                            .directory = place->directory,
                            .offset = HR_CACHE_HEAD,
                            .size = HR_WHOLE_FILE};
    else
        return HR_FAIL(error, HR_ERROR_DATA, "could not be fetched, or is empty");
    return HR_OK;
}
