/* The native pipelines of a config file. Names and defaults are torchvision's and headrace.ops's.
 */
#ifndef HR_LOADER_DAEMON_HEADRACED_PIPELINES_H
#define HR_LOADER_DAEMON_HEADRACED_PIPELINES_H

#include "loader/daemon/headraced/document.h"
#include "workers/routines/routine.h"

hr_status hr_read_images(hr_document *document, yaml_node_t *node, hr_image_recipe *recipe);
hr_status hr_read_speech(hr_document *document, yaml_node_t *node, hr_speech_recipe *recipe);
/* `*masks` becomes the folder of the masks. */
hr_status hr_read_volumes(hr_document *document, yaml_node_t *node, hr_volume_recipe *recipe,
                          const char **masks);

#endif
