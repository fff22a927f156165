#include "loader/daemon/headraced/aliases.h"

#include <string.h>

#define MOST_WORK 10000000 /* keys compared; a small file can merge a large mapping many times */
#define MOST_DEPTH 32

typedef struct merging {
    hr_document *document;
    size_t work;
} merging;

static yaml_node_t *node_at(const merging *self, int number) {
    return yaml_document_get_node(&self->document->tree, number);
}

static size_t pair_count(const yaml_node_t *node) {
    return node->type == YAML_MAPPING_NODE
               ? (size_t)(node->data.mapping.pairs.top - node->data.mapping.pairs.start)
               : 0;
}

/* The place of that key in the mapping, or the mapping's length. */
static size_t find_key(merging *self, const yaml_node_t *mapping, const char *name) {
    size_t place = 0;
    for (; place < pair_count(mapping); place++) {
        const char *key = hr_node_text(node_at(self, mapping->data.mapping.pairs.start[place].key));
        if (key && name && !strcmp(key, name))
            break;
    }
    self->work += place + 1;
    return place;
}

static hr_status add_missing(merging *self, int number, const yaml_node_t *from) {
    hr_document *document = self->document;
    const yaml_node_t *to = node_at(self, number);
    for (size_t index = 0; from != to && index < pair_count(from); index++) {
        yaml_node_pair_t pair = from->data.mapping.pairs.start[index];
        if (self->work > MOST_WORK)
            break;
        if (find_key(self, to, hr_node_text(node_at(self, pair.key))) == pair_count(to) &&
            !yaml_document_append_mapping_pair(&document->tree, number, pair.key, pair.value))
            return HR_FAIL(document->error, HR_ERROR_MEMORY, "no memory to read %s",
                           document->path);
    }
    return HR_OK;
}

/* A mapping's own keys win, and then those of an earlier mapping in the list. */
/* NOLINTNEXTLINE(misc-no-recursion): MOST_DEPTH bounds it */
static hr_status merge(merging *self, int number, size_t depth) {
    hr_document *document = self->document;
    yaml_node_t *node = node_at(self, number);
    hr_status status = HR_OK;
    for (size_t place = 0; !status && (place = find_key(self, node, "<<")) < pair_count(node);) {
        yaml_node_pair_t *pair = node->data.mapping.pairs.start + place;
        yaml_node_t *given = node_at(self, pair->value);
        memmove(pair, pair + 1, (pair_count(node) - place - 1) * sizeof *pair);
        node->data.mapping.pairs.top--;
        for (size_t index = 0; !status && index < hr_list_length(given); index++) {
            const yaml_node_t *from = hr_list_item(document, given, index);
            if (from->type != YAML_MAPPING_NODE)
                return hr_document_fail(document, node, "<< takes a mapping, or a list of them");
            if (depth == MOST_DEPTH || self->work > MOST_WORK)
                return hr_document_fail(document, node, "<< merges too much");
            status = merge(self, (int)(from - document->tree.nodes.start) + 1, depth + 1);
            status = status ? status : add_missing(self, number, from);
        }
        if (!status && self->work > MOST_WORK)
            return hr_document_fail(document, node, "<< merges too much");
    }
    return status;
}

static void note_use(bool *is_used, bool *is_reused, int number) {
    is_reused[number] = is_used[number];
    is_used[number] = true;
}

hr_status hr_resolve_aliases(hr_document *document) {
    merging self = {.document = document};
    int count = (int)(document->tree.nodes.top - document->tree.nodes.start);
    bool *is_reused = document->is_reused = calloc((size_t)count + 1, 2 * sizeof(bool));
    if (!is_reused)
        return HR_FAIL(document->error, HR_ERROR_MEMORY, "no memory to read %s", document->path);
    bool *is_used = is_reused + count + 1;
    for (int number = 1; number <= count; number++) {
        const yaml_node_t *node = node_at(&self, number);
        for (size_t index = 0; index < pair_count(node); index++)
            note_use(is_used, is_reused, node->data.mapping.pairs.start[index].value);
        for (size_t index = 0; node->type == YAML_SEQUENCE_NODE && index < hr_list_length(node);
             index++)
            note_use(is_used, is_reused, node->data.sequence.items.start[index]);
    }
    hr_status status = HR_OK;
    for (int number = 1; !status && number <= count; number++)
        status = merge(&self, number, 0);
    return status;
}
