#ifndef HR_LOADER_DAEMON_HEADRACED_DATASETS_H
#define HR_LOADER_DAEMON_HEADRACED_DATASETS_H

#include "loader/daemon/daemon.h"
#include "loader/daemon/headraced/document.h"

/* Lists the files of one dataset of a config file, and makes its loader. That is the caller's to
 * destroy if `served->loader` is set. */
hr_status hr_read_dataset(hr_document *document, yaml_node_t *name, yaml_node_t *node,
                          size_t workers, hr_served_dataset *served);

#endif
