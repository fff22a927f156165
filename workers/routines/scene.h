/* What the detection routine takes as a catalog's detail: a scene's head, its name, its objects,
 * and then each object's shapes. A shape is its head and then its bytes. */
#ifndef HR_WORKERS_ROUTINES_SCENE_H
#define HR_WORKERS_ROUTINES_SCENE_H

#include <stdint.h>

typedef struct hr_scene_head {
    int64_t id;
    int32_t width, height;
    uint32_t count;
    uint32_t name_size; /* of its id in UTF-8, if that is a text */
} hr_scene_head;

typedef struct hr_scene_object {
    int64_t id, label;
    float box[4];
    uint32_t crowd, shapes;
} hr_scene_object;

typedef struct hr_shape_head {
    uint32_t kind, size;
} hr_shape_head;

#endif
