/* Reaching a daemon, greeting it, and understanding its refusals. */
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "loader/daemon/client/state.h"

#define SECONDS_TO_ANSWER 5

static hr_status copy_text(char *to, size_t room, const char *text, const char *what,
                           hr_error *error) {
    if (text && strlen(text) >= room)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "%s has more than %zu bytes", what, room - 1);
    if (text)
        memcpy(to, text, strlen(text) + 1);
    return HR_OK;
}

static void name_by_process(hr_hello *hello) {
    char host[256] = "";
    (void)gethostname(host, sizeof host - 1); /* the process's number will do */
    (void)snprintf(hello->name, sizeof hello->name, "%.48s:%d", host, getpid());
}

hr_status hr_contact_init(hr_contact *contact, const char *url, const hr_client_settings *settings,
                          hr_error *error) {
    *contact = (hr_contact){0};
    hr_hello *hello = &contact->hello;
    if (settings->rank >= settings->world_size || settings->world_size > HR_MAX_RANKS)
        return HR_FAIL(error, HR_ERROR_ARGUMENT,
                       "rank should be below world_size, and that %d at most; they are %" PRIu64
                       " and %" PRIu64,
                       HR_MAX_RANKS, settings->rank, settings->world_size);
    if (settings->batch_size > HR_MAX_BATCH_SIZE)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "batch_size should be %d at most",
                       HR_MAX_BATCH_SIZE);
    *hello = (hr_hello){.rank = settings->rank,
                        .ranks = settings->world_size,
                        .batch_size = settings->batch_size,
                        .drop_last = settings->drop_last < 0 ? HR_WISH_AS_SERVED
                                     : settings->drop_last   ? HR_WISH_YES
                                                             : HR_WISH_NO};
    if (getrandom(&hello->job, sizeof hello->job, 0) != sizeof hello->job)
        return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot draw a number for the job: %m");
    name_by_process(hello);
    const char *authority = settings->ca_file ? settings->ca_file : getenv("HEADRACE_CA_FILE");
    hr_status status = hr_address_parse(&contact->address, url, error);
    if (!status && contact->address.scheme != HR_SCHEME_IPC)
        status = hr_token_load(hello->token, settings->token_file, settings->token, error);
    if (!status)
        status = copy_text(hello->name, HR_NAME_BYTES, settings->name, "the job's name", error);
    if (!status)
        status = copy_text(hello->dataset, HR_NAME_BYTES, settings->dataset, "the dataset's name",
                           error);
    if (!status)
        status =
            copy_text(contact->authority, sizeof contact->authority, authority, "ca_file", error);
    return status;
}

hr_status hr_receive_text(hr_transport *transport, const hr_frame *frame, hr_error *text) {
    static const hr_status meanings[] = {HR_ERROR_SYSTEM, HR_ERROR_DENIED, HR_ERROR_ARGUMENT,
                                         HR_ERROR_CONNECTION};
    char body[sizeof(uint64_t) + HR_MAX_TEXT] = "";
    hr_status status = hr_transport_receive(transport, body, frame->size, text);
    if (status)
        return status;
    uint64_t reason = 0;
    size_t start = frame->type == HR_FRAME_REFUSAL ? sizeof reason : 0;
    memcpy(&reason, body, start);
    status = !start                           ? HR_OK
             : reason <= HR_REFUSAL_MALFORMED ? meanings[reason]
                                              : HR_ERROR_CONNECTION;
    return HR_FAIL(text, status, "%.*s", (int)(frame->size - start), body + start);
}

hr_status hr_greet(hr_transport *transport, const hr_hello *hello, hr_frame_type greeting,
                   hr_frame_type answer, hr_frame *frame, hr_error *error) {
    hr_transport_limit(transport, INFINITY, SECONDS_TO_ANSWER);
    hr_status status = hr_frame_send(transport, greeting, hello, sizeof *hello, NULL, 0, error);
    if (!status)
        status = hr_frame_receive(transport, frame, error);
    if (status || frame->type == answer)
        return status;
    return frame->type == HR_FRAME_REFUSAL ? hr_receive_text(transport, frame, error)
                                           : hr_malformed(error, "it is out of place");
}

hr_status hr_contact_explain(const hr_contact *contact, const hr_error *cause, hr_error *error) {
    hr_status status = cause->status == HR_ERROR_SYSTEM ? HR_ERROR_CONNECTION : cause->status;
    return HR_FAIL(error, status, "the daemon at %s: %s", contact->address.url, cause->message);
}

static hr_status receive_report(hr_transport *transport, const hr_hello *hello, hr_value *report,
                                hr_error *error) {
    hr_frame frame;
    hr_status status = hr_greet(transport, hello, HR_FRAME_STATUS, HR_FRAME_REPORT, &frame, error);
    if (status)
        return status;
    uint8_t *body = malloc(frame.size + 1);
    if (!body)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for its report");
    hr_reader record = {.data = body, .size = frame.size};
    status = hr_transport_receive(transport, body, frame.size, error);
    if (!status && (!hr_record_is_plain(record) || hr_detach(record, NULL, report)))
        status = hr_malformed(error, "the report is no plain record");
    free(body);
    return status;
}

hr_status hr_ask_status(const char *url, const hr_client_settings *settings, hr_value *report,
                        hr_error *error) {
    hr_contact contact;
    hr_status status = hr_contact_init(&contact, url, settings, error);
    if (status)
        return status;
    hr_transport *transport = NULL;
    hr_error cause;
    status = hr_dial(&transport, &contact.address, contact.authority, &cause);
    if (!status) {
        status = receive_report(transport, &contact.hello, report, &cause);
        transport->destroy(transport);
    }
    return status ? hr_contact_explain(&contact, &cause, error) : HR_OK;
}
