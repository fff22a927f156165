/* libyaml joins an alias to its anchor, and leaves YAML's merge key, <<, to its caller. */
#ifndef HR_LOADER_DAEMON_HEADRACED_ALIASES_H
#define HR_LOADER_DAEMON_HEADRACED_ALIASES_H

#include "loader/daemon/headraced/document.h"

/* Fills in `is_reused`, and replaces each << by the keys that its mapping lacks. */
hr_status hr_resolve_aliases(hr_document *document);

#endif
