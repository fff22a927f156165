/* Copying one sample's array into its slot of a batch, which may be larger or channels-last. */
#ifndef HR_WORKERS_LAYOUT_H
#define HR_WORKERS_LAYOUT_H

#include "workers/record.h"

/* `slot` has the node's shown dtype and number of axes, and is as long on each, or longer; the rest
 * of it becomes zeros. With `channels_last` it has three axes, and stores the first one last. The
 * node is neither strided nor detached. */
void hr_node_place(const hr_node *node, const hr_array *slot, bool channels_last);
/* Writes a strided image of three interleaved channels of 32 bits as a contiguous array, in one
 * pass. False for any other array. */
bool hr_write_separated(hr_writer *writer, const hr_node *node);
/* Writes contiguous floats of shape (3, height, width), or a stack of those, as an image's bytes:
 * if that finish turns some bytes into exactly these floats. Otherwise false, and nothing written.
 * Past the writer's capacity it only looks at the first pixels. `parts` is NULL, or the images of
 * a stack that has not been made, whose node then has the first one's data. */
bool hr_write_as_image(hr_writer *writer, const hr_node *node, const hr_finish *finish,
                       const float *const *parts);

#endif
