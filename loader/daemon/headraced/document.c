#include "loader/daemon/headraced/document.h"

#include <limits.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "datasets/file.h"
#include "loader/daemon/headraced/aliases.h"

#define MOST_BRACKETS 1000 /* libyaml takes quadratic time for their nesting */

/* Causes of a syntax error that an editor does not show, and that libyaml does not name. */
static const char *hint(const char *text) {
    if (strstr(text, "\n\t"))
        return "; the file is indented with tabs, which YAML forbids";
    return strstr(text, "\xc2\xa0") ? "; the file has no-break spaces, which are not blanks" : "";
}

static hr_status parse(hr_document *document, yaml_parser_t *parser, const char *text) {
    yaml_document_t second;
    bool has_first = yaml_parser_load(parser, &document->tree);
    if (has_first && yaml_parser_load(parser, &second)) {
        bool is_alone = !yaml_document_get_root_node(&second);
        yaml_document_delete(&second);
        if (is_alone && yaml_document_get_root_node(&document->tree))
            return HR_OK;
    }
    if (has_first)
        yaml_document_delete(&document->tree);
    if (!parser->problem)
        return HR_FAIL(document->error, HR_ERROR_ARGUMENT,
                       "%s is empty, or has more than one document", document->path);
    if (parser->error == YAML_READER_ERROR)
        return HR_FAIL(document->error, HR_ERROR_ARGUMENT, "%s, byte %zu: %s; save it as UTF-8",
                       document->path, parser->problem_offset, parser->problem);
    return HR_FAIL(document->error, HR_ERROR_ARGUMENT, "%s, line %zu: %s%s", document->path,
                   parser->problem_mark.line + 1, parser->problem, hint(text));
}

hr_status hr_document_load(hr_document *document, const char *path, hr_error *error) {
    *document = (hr_document){.path = path, .error = error};
    char *text = NULL;
    size_t size = 0;
    hr_status status = hr_read_text(path, &text, &size, error);
    if (status)
        return status;
    long depth = 0;
    for (size_t index = 0; index < size && depth <= MOST_BRACKETS; index++)
        depth += (text[index] == '[' || text[index] == '{') -
                 (depth && (text[index] == ']' || text[index] == '}'));
    yaml_parser_t parser;
    if (depth > MOST_BRACKETS) {
        status = HR_FAIL(error, HR_ERROR_ARGUMENT, "%s is nested too deeply", path);
    } else if (!yaml_parser_initialize(&parser)) {
        status = HR_FAIL(error, HR_ERROR_MEMORY, "no memory to read %s", path);
    } else {
        yaml_parser_set_input_string(&parser, (const unsigned char *)text, size);
        status = parse(document, &parser, text);
        yaml_parser_delete(&parser);
    }
    free(text);
    if (!status && (status = hr_resolve_aliases(document)))
        hr_document_free(document);
    return status;
}

void hr_document_free(hr_document *document) {
    yaml_document_delete(&document->tree);
    free(document->is_reused);
}

hr_status hr_document_fail(hr_document *document, const yaml_node_t *node, const char *format,
                           ...) {
    char cause[sizeof document->error->message] = "";
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return HR_FAIL(document->error, HR_ERROR_ARGUMENT, "%s, line %zu: %s", document->path,
                   node->start_mark.line + 1, cause);
}

const char *hr_node_text(const yaml_node_t *node) {
    return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

bool hr_node_is_null(const yaml_node_t *node) {
    static const char *const words[] = {"~", "null", "Null", "NULL"};
    const char *text = hr_node_text(node);
    bool is_plain = text && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    bool is_null = is_plain && !*text;
    for (size_t index = 0; is_plain && index < sizeof words / sizeof *words; index++)
        is_null |= !strcmp(text, words[index]);
    return is_null;
}

size_t hr_list_length(const yaml_node_t *node) {
    if (node->type != YAML_SEQUENCE_NODE)
        return !hr_node_text(node) || (*hr_node_text(node) && !hr_node_is_null(node));
    return (size_t)(node->data.sequence.items.top - node->data.sequence.items.start);
}

yaml_node_t *hr_list_item(hr_document *document, yaml_node_t *node, size_t index) {
    return node->type == YAML_SEQUENCE_NODE
               ? yaml_document_get_node(&document->tree, node->data.sequence.items.start[index])
               : node;
}

/* -1 if it is none of them. */
static int find_choice(const char *choices, const char *text) {
    for (int place = 0; *choices; place++) {
        size_t size = strcspn(choices, ",");
        if (size == strlen(text) && !strncasecmp(choices, text, size))
            return place;
        choices += size + (choices[size] ? 2 : 0);
    }
    return -1;
}

/* NaN if it is none. */
static double parse_number(const char *text, bool has_unit) {
    char *rest = NULL;
    double number = strtod(text, &rest);
    if (rest == text || !isfinite(number))
        return NAN;
    rest += strspn(rest, " ");
    int unit = has_unit ? find_choice("kB, MB, GB, TB, KiB, MiB, GiB, TiB", rest) : -1;
    if (unit >= 0)
        return floor(number * pow(unit < 4 ? 1000 : 1024, unit % 4 + 1));
    return *rest ? NAN : number;
}

static bool is_whole(double number, double most) {
    return number >= 0 && number <= most && number == floor(number);
}

/* Returns what the text should have been, or NULL. */
static const char *store(const hr_field *field, size_t index, const char *text) {
    double number = parse_number(text, field->type == HR_FIELD_SIZE);
    int choice =
        find_choice(field->choices ? field->choices : "false, true, no, yes, off, on", text);
    switch (field->type) {
    case HR_FIELD_FLAG:
        ((bool *)field->target)[index] = choice % 2 == 1;
        return choice < 0 ? "true or false" : NULL;
    case HR_FIELD_CHOICE:
        ((int *)field->target)[index] = choice;
        return choice < 0 ? field->choices : NULL;
    case HR_FIELD_BYTE:
        if (!is_whole(number, UINT8_MAX))
            return "a whole number from 0 to 255";
        ((uint8_t *)field->target)[index] = (uint8_t)number;
        return NULL;
    case HR_FIELD_INT:
        if (!is_whole(number, INT_MAX))
            return "a whole number from 0 to 2^31";
        ((int *)field->target)[index] = (int)number;
        return NULL;
    case HR_FIELD_COUNT:
    case HR_FIELD_SIZE:
        if (!is_whole(number, 0x1p53))
            return field->type == HR_FIELD_SIZE ? "bytes, such as 2 GiB"
                                                : "a whole number from 0 to 2^53";
        ((uint64_t *)field->target)[index] = (uint64_t)number;
        return NULL;
    case HR_FIELD_FLOAT:
        if (!(fabs(number) <= 1e30))
            return "a number";
        ((float *)field->target)[index] = (float)number;
        return NULL;
    case HR_FIELD_DOUBLE:
        ((double *)field->target)[index] = number;
        return isnan(number) ? "a number" : NULL;
    default:
        ((const char **)field->target)[index] = text;
        return *text ? NULL : "a text";
    }
}

/* libyaml frees the new text with the tree. */
static hr_status expand_home(hr_document *document, yaml_node_t *node) {
    const char *text = hr_node_text(node);
    const char *home = getenv("HOME");
    char *whole = NULL;
    if (!text || !home || strncmp(text, "~/", 2) != 0)
        return HR_OK;
    if (asprintf(&whole, "%s%s", home, text + 1) < 0)
        return HR_FAIL(document->error, HR_ERROR_MEMORY, "no memory to read %s", document->path);
    free(node->data.scalar.value);
    node->data.scalar.value = (yaml_char_t *)whole;
    node->data.scalar.length = strlen(whole);
    return HR_OK;
}

hr_status hr_read_field(hr_document *document, yaml_node_t *node, const hr_field *field) {
    if (field->type == HR_FIELD_PATH && expand_home(document, node))
        return HR_ERROR_MEMORY;
    if (field->type == HR_FIELD_NODE) {
        *(yaml_node_t **)field->target = node;
        return HR_OK;
    }
    size_t count = field->count ? field->count : 1;
    size_t given = hr_list_length(node);
    if (!given || count % given)
        return hr_document_fail(document, node, "%s takes %zu value(s), not %zu", field->name,
                                count, given);
    for (size_t index = 0; index < count; index++) {
        const char *text = hr_node_text(hr_list_item(document, node, index % given));
        const char *wanted = text ? store(field, index, text) : "a plain value";
        if (wanted)
            return hr_document_fail(document, node, "%s should be %s%s, not '%s'", field->name,
                                    text && field->choices ? "one of " : "", wanted,
                                    text ? text : "{...}");
    }
    return HR_OK;
}

static hr_status unknown_key(hr_document *document, const yaml_node_t *key,
                             const hr_field *fields) {
    hr_error known = {0};
    for (const hr_field *field = fields; field->name; field++) {
        const hr_error before = known;
        hr_error_set(&known, HR_OK, "%s%s%s", before.message, field > fields ? ", " : "",
                     field->name);
    }
    return hr_document_fail(document, key, "there is no key '%s' here; there are: %s",
                            hr_node_text(key) ? hr_node_text(key) : "{...}",
                            fields->name ? known.message : "none");
}

hr_status hr_read_fields(hr_document *document, yaml_node_t *node, const hr_field *fields) {
    if (!hr_list_length(node))
        return HR_OK;
    if (node->type != YAML_MAPPING_NODE)
        return hr_document_fail(document, node, "keys with values should stand here");
    uint64_t seen = 0;
    hr_status status = HR_OK;
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         !status && pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(&document->tree, pair->key);
        const char *name = hr_node_text(key);
        const hr_field *field = fields;
        while (field->name && (!name || strcmp(field->name, name) != 0))
            field++;
        yaml_node_t *value = yaml_document_get_node(&document->tree, pair->value);
        /* What several datasets share must be written somewhere. */
        if (!field->name && node == yaml_document_get_root_node(&document->tree) &&
            !hr_node_text(value) && document->is_reused[pair->value])
            continue;
        if (!field->name)
            return unknown_key(document, key, fields);
        if (seen >> (field - fields) & 1)
            return hr_document_fail(document, key, "%s is given twice", field->name);
        seen |= (uint64_t)1 << (field - fields);
        if (field->type == HR_FIELD_NODE || !hr_node_is_null(value))
            status = hr_read_field(document, value, field);
    }
    return status;
}
