/* Libraries that are opened at run time, so that nothing needs them to build or to start. */
#ifndef HR_LOADER_DEVICE_LIBRARY_H
#define HR_LOADER_DEVICE_LIBRARY_H

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

/* A table of functions is a list of F(result, name, parameters). These make its members, and fill
 * them in from `library` within a function that has `table` and `missing`. */
#define HR_DECLARE_FUNCTION(result, name, parameters) result(*name) parameters; /* NOLINT */
#define HR_FIND_FUNCTION(result, name, parameters)                                                 \
    hr_find_function(library, #name, &table->name, &missing);

static inline void hr_find_function(void *library, const char *name, void *function,
                                    const char **missing) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    if (!address && !*missing)
        *missing = name;
}

#endif
