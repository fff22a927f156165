/* Reading YAML into C's types. Each error names the file, the line and the key. */
#ifndef HR_LOADER_DAEMON_HEADRACED_DOCUMENT_H
#define HR_LOADER_DAEMON_HEADRACED_DOCUMENT_H

#include <stdbool.h>
#include <yaml.h>

#include "headrace/error.h"

typedef struct hr_document {
    const char *path;
    yaml_document_t tree;
    bool *is_reused; /* for each node: whether an alias names it */
    hr_error *error;
} hr_document;

typedef enum hr_field_type {
    HR_FIELD_FLAG,   /* bool */
    HR_FIELD_BYTE,   /* uint8_t */
    HR_FIELD_INT,    /* int */
    HR_FIELD_COUNT,  /* uint64_t */
    HR_FIELD_SIZE,   /* uint64_t, perhaps written with a unit */
    HR_FIELD_FLOAT,  /* float */
    HR_FIELD_DOUBLE, /* double */
    HR_FIELD_TEXT,   /* const char *, into the document */
    HR_FIELD_PATH,   /* the same, with the home folder for a ~/ at its start */
    HR_FIELD_CHOICE, /* an enum, by the place in `choices` */
    HR_FIELD_NODE    /* yaml_node_t * */
} hr_field_type;

/* A list of them ends with one that has no name. */
typedef struct hr_field {
    const char *name;
    hr_field_type type;
    void *target;
    size_t count; /* above 1: an array, given whole or by a shorter list or a value that repeats */
    const char *choices; /* with ", " between them */
} hr_field;

/* On success, the caller frees it. Its mappings have no << left. */
hr_status hr_document_load(hr_document *document, const char *path, hr_error *error);
void hr_document_free(hr_document *document);
__attribute__((format(printf, 3, 4))) hr_status
hr_document_fail(hr_document *document, const yaml_node_t *node, const char *format, ...);
/* NULL unless it is a scalar. */
const char *hr_node_text(const yaml_node_t *node);
/* Nothing, ~ or null. */
bool hr_node_is_null(const yaml_node_t *node);
hr_status hr_read_field(hr_document *document, yaml_node_t *node, const hr_field *field);
/* A mapping, or nothing. What it leaves out, or sets to null, stays as it is. */
hr_status hr_read_fields(hr_document *document, yaml_node_t *node, const hr_field *fields);
/* A value that is no list counts as a list of one. */
size_t hr_list_length(const yaml_node_t *node);
yaml_node_t *hr_list_item(hr_document *document, yaml_node_t *node, size_t index);

#endif
