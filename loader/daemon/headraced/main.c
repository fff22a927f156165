/* headraced: serves the native pipelines of a config file, with no Python. */
#include <libgen.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "loader/daemon/headraced/datasets.h"
#include "loader/device/machine.h"
#include "sched/fair.h"

#define FAILED 1
#define MISUSED 2

static const char usage[] =
    "usage: headraced [--check] CONFIG\n"
    "\n"
    "Serves the datasets of a YAML file to the jobs that connect, until SIGTERM or Ctrl-C.\n"
    "Paths in it start from its own folder.\n"
    "\n"
    "  --check    only check the file and its folders; silent if all is well\n"
    "  --version  show the version\n"
    "\n"
    "It exits with 2 for a mistake in the command or the file, and with 1 if it cannot go on.\n";

typedef struct service {
    hr_daemon *daemon;
    hr_loader *loaders[HR_MAX_PARTIES + 1];
    size_t loader_count;
} service;

static hr_status add_datasets(service *self, hr_document *document, yaml_node_t *node,
                              size_t workers) {
    if (node->type != YAML_MAPPING_NODE ||
        node->data.mapping.pairs.start == node->data.mapping.pairs.top)
        return hr_document_fail(document, node, "datasets should give each one's name as a key");
    hr_status status = HR_OK;
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         !status && pair < node->data.mapping.pairs.top; pair++) {
        yaml_node_t *name = yaml_document_get_node(&document->tree, pair->key);
        hr_served_dataset served;
        hr_error cause;
        status = hr_read_dataset(
            document, name, yaml_document_get_node(&document->tree, pair->value), workers, &served);
        self->loaders[self->loader_count++] = served.loader;
        if (!status && hr_daemon_add(self->daemon, &served, &cause))
            status = hr_document_fail(document, name, "%s", cause.message);
    }
    return status;
}

static hr_status configure(service *self, hr_document *document) {
    hr_daemon_settings settings = {0};
    yaml_node_t *root = yaml_document_get_root_node(&document->tree);
    yaml_node_t *urls = NULL;
    yaml_node_t *datasets = NULL;
    size_t workers = hr_own_cores("");
    const hr_field fields[] = {{"listen", HR_FIELD_NODE, &urls, 1, NULL},
                               {"datasets", HR_FIELD_NODE, &datasets, 1, NULL},
                               {"workers", HR_FIELD_COUNT, &workers, 1, NULL},
                               {"memory_budget", HR_FIELD_SIZE, &settings.memory_budget, 1, NULL},
                               {"wait_for", HR_FIELD_COUNT, &settings.wait_for, 1, NULL},
                               {"max_jobs", HR_FIELD_COUNT, &settings.max_jobs, 1, NULL},
                               {"seed", HR_FIELD_COUNT, &settings.seed, 1, NULL},
                               {"token_file", HR_FIELD_PATH, &settings.token_file, 1, NULL},
                               {"tls_cert", HR_FIELD_PATH, &settings.certificate_file, 1, NULL},
                               {"tls_key", HR_FIELD_PATH, &settings.key_file, 1, NULL},
                               {"without_tls", HR_FIELD_FLAG, &settings.without_tls, 1, NULL},
                               {0}};
    hr_status status = hr_read_fields(document, root, fields);
    if (status)
        return status;
    if (!urls || !datasets)
        return hr_document_fail(document, root, "%s is missing", urls ? "datasets" : "listen");
    if (!workers || workers > HR_MAX_WORKERS)
        return HR_FAIL(document->error, HR_ERROR_ARGUMENT, "%s: workers should be 1 to %d",
                       document->path, HR_MAX_WORKERS);
    size_t count = hr_list_length(urls);
    if (!count || count > HR_MAX_LISTENERS)
        return hr_document_fail(document, urls, "listen takes 1 to %d URLs", HR_MAX_LISTENERS);
    status = hr_read_field(document, urls,
                           &(hr_field){"listen", HR_FIELD_TEXT, settings.urls, count, NULL});
    hr_error cause;
    if (!status && hr_daemon_create(&self->daemon, &settings, &cause))
        return HR_FAIL(document->error, cause.status, "%s: %s", document->path, cause.message);
    return status ? status : add_datasets(self, document, datasets, workers);
}

static hr_status load(service *self, const char *path, hr_error *error) {
    hr_document document;
    hr_status status = hr_document_load(&document, path, error);
    if (status)
        return status;
    char *copy = strdup(path);
    if (!copy || chdir(dirname(copy)))
        status = HR_FAIL(error, HR_ERROR_SYSTEM, "cannot enter the folder of %s: %m", path);
    else
        status = configure(self, &document);
    free(copy);
    hr_document_free(&document);
    return status;
}

static void leave_at_once(int number) {
    (void)number;
    _exit(0);
}

static hr_status serve(hr_daemon *daemon, const sigset_t *endings, hr_error *error) {
    if (pthread_sigmask(SIG_BLOCK, endings, NULL))
        return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot block signals");
    hr_status status = hr_daemon_start(daemon, error);
    const struct timespec pause = {0, 200000000};
    while (!status && sigtimedwait(endings, NULL, &pause) < 0) {
        status = hr_daemon_wait(daemon, 0, &(hr_draw_request){0}, error);
        status = status == HR_AGAIN ? HR_OK : status;
    }
    return status;
}

static int run(const char *path, bool only_check) {
    sigset_t endings;
    if (sigemptyset(&endings) || sigaddset(&endings, SIGTERM) || sigaddset(&endings, SIGINT) ||
        signal(SIGPIPE, SIG_IGN) == SIG_ERR ||
        (!only_check && signal(SIGTERM, leave_at_once) == SIG_ERR))
        return FAILED;
    service self = {0};
    hr_error error;
    hr_status status = load(&self, path, &error);
    if (!status && !only_check)
        status = serve(self.daemon, &endings, &error);
    if (status)
        hr_log("%s", error.message);
    hr_daemon_destroy(self.daemon);
    while (self.loader_count)
        hr_loader_destroy(self.loaders[--self.loader_count]);
    return !status ? 0 : status == HR_ERROR_ARGUMENT ? MISUSED : FAILED;
}

int main(int argc, char **argv) {
    const char *path = NULL;
    bool only_check = false;
    int paths = 0;
    for (char **word = argv + 1; word < argv + argc; word++) {
        if (!strcmp(*word, "-h") || !strcmp(*word, "--help"))
            return fputs(usage, stdout) < 0;
        if (!strcmp(*word, "--version"))
            return puts("headraced " HEADRACE_VERSION) < 0;
        if (!strcmp(*word, "--check")) {
            only_check = true;
        } else {
            path = *word;
            paths += **word == '-' ? 2 : 1;
        }
    }
    if (paths == 1)
        return run(path, only_check);
    (void)fputs(usage, stderr);
    return MISUSED;
}
