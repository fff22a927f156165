#include "workers/relay.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#define SHARE_OF_ALLOWANCE 0.75 /* the rest is for the trip */
#define SCRAP_BYTES 16384

static hr_status transfer(int stream, void *data, size_t size, bool sends, hr_error *error) {
    for (char *next = data; size;) {
        ssize_t moved =
            sends ? send(stream, next, size, MSG_NOSIGNAL) : recv(stream, next, size, MSG_WAITALL);
        if (moved < 0 && errno == EINTR)
            continue;
        if (moved <= 0)
            return HR_FAIL(error, HR_ERROR_CONNECTION, "its connection has ended");
        next += moved;
        size -= (size_t)moved;
    }
    return HR_OK;
}

static hr_status write_span(hr_port *port, hr_writer *writer, hr_span span, hr_error *error) {
    hr_reader bytes = {.data = (const uint8_t *)""};
    hr_status status = span.size ? hr_port_read(port, span, &bytes, error) : HR_OK;
    if (!status)
        hr_write_string(writer, HR_KIND_BYTES, bytes.data, bytes.size);
    return status;
}

static hr_status write_request(hr_port *port, hr_writer *writer, hr_error *error) {
    const hr_message *given = &port->assignment;
    hr_write_plain(writer, HR_KIND_TUPLE, 6);
    hr_write_plain(writer, HR_KIND_BOOL, given->type == HR_MESSAGE_COLLATE);
    hr_write_plain(writer, HR_KIND_INTEGER, given->seed);
    hr_write_plain(writer, HR_KIND_INTEGER, given->fixed_seed);
    hr_write_plain(writer, HR_KIND_BOOL, given->probe);
    hr_write(writer, &(hr_node){.kind = HR_KIND_REAL, .real = SHARE_OF_ALLOWANCE * given->seconds});
    hr_write_plain(writer, HR_KIND_LIST, port->sheet->count);
    hr_status status = HR_OK;
    for (size_t index = 0; !status && index < port->sheet->count; index++) {
        const hr_task *task = &port->sheet->tasks[index];
        hr_write_plain(writer, HR_KIND_TUPLE, 5);
        hr_write_plain(writer, HR_KIND_INTEGER, (uint64_t)task->key);
        status = write_span(port, writer, task->name, error);
        hr_write_plain(writer, HR_KIND_INTEGER, task->seed);
        hr_write_plain(writer, HR_KIND_INTEGER, task->fixed_seed);
        if (!status)
            status = write_span(port, writer, task->fetched, error);
    }
    return status;
}

static hr_status send_request(hr_port *port, int stream, hr_error *error) {
    hr_writer writer = {0};
    hr_status status = write_request(port, &writer, error);
    if (status)
        return status;
    /* All of it is in memory already, so this cannot overflow. */
    size_t size = sizeof(hr_relay_head) + writer.size;
    hr_relay_head *head = calloc(size, 1);
    if (!head)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a remote worker's tasks");
    *head = (hr_relay_head){HR_RELAY_REQUEST, writer.size};
    status = write_request(port, &(hr_writer){(uint8_t *)(head + 1), head->size, 0}, error);
    if (!status)
        status = transfer(stream, head, size, true, error);
    free(head);
    return status;
}

static hr_status receive_record(hr_port *port, int stream, size_t size, hr_error *error) {
    for (;;) {
        hr_writer *writer = hr_port_writer(port);
        writer->size = size;
        if (hr_writer_fits(writer))
            return transfer(stream, writer->data, size, false, error);
        hr_status status = hr_port_grow(port, error);
        if (status)
            return status;
    }
}

static hr_status skip(int stream, size_t size, hr_error *error) {
    char scrap[SCRAP_BYTES];
    hr_status status = HR_OK;
    for (size_t part = 0; !status && size; size -= part) {
        part = size < sizeof scrap ? size : sizeof scrap;
        status = transfer(stream, scrap, part, false, error);
    }
    return status;
}

static hr_status receive_task(hr_port *port, int stream, hr_relay_head head, hr_error *error) {
    if (!port->task) /* the loader took it back before the worker knew */
        return skip(stream, head.size, error);
    hr_status status = head.size ? receive_record(port, stream, head.size, error) : HR_OK;
    if (status)
        return status;
    hr_port_finish_task(port, head.kind == HR_RELAY_VALUE   ? HR_RESULT_VALUE
                              : head.kind == HR_RELAY_ERROR ? HR_RESULT_ERROR
                                                            : HR_RESULT_IMMOBILE);
    (void)hr_port_claim(port);
    return HR_OK;
}

static hr_status receive_image(hr_port *port, int stream, size_t size, hr_error *error) {
    hr_step_time cause = {0};
    size_t kept = size < sizeof cause.name ? size : sizeof cause.name - 1;
    hr_status status = transfer(stream, cause.name, kept, false, error);
    if (status)
        return status;
    hr_step_times_add(&port->images, cause.name, 1);
    return skip(stream, size - kept, error);
}

static hr_status relay_assignment(hr_port *port, int stream, hr_error *error) {
    bool collates = port->assignment.type == HR_MESSAGE_COLLATE;
    hr_result result = collates ? HR_RESULT_RETRY : HR_RESULT_VALUE;
    hr_status status = send_request(port, stream, error);
    if (!status)
        (void)hr_port_claim(port);
    hr_relay_head head = {0};
    while (!status && !(status = transfer(stream, &head, sizeof head, false, error))) {
        bool has_record = head.size && head.size <= HR_MAX_RECORD_BYTES;
        if (head.kind == HR_RELAY_DONE) {
            port->assignment_started.cpu -= (double)head.size * 1e-9;
            return hr_port_finish_assignment(port, result, error);
        }
        if (head.kind == HR_RELAY_IMAGE) {
            status = receive_image(port, stream, head.size, error);
        } else if (head.kind == HR_RELAY_BATCH && collates && has_record) {
            status = receive_record(port, stream, head.size, error);
            result = HR_RESULT_VALUE;
        } else if (head.kind == HR_RELAY_VALUE || head.kind == HR_RELAY_ERROR
                       ? has_record && !collates
                       : head.kind == HR_RELAY_KEPT && !head.size) {
            status = receive_task(port, stream, head, error);
        } else {
            status = HR_FAIL(error, HR_ERROR_CONNECTION, "its answer is garbled");
        }
    }
    return status;
}

hr_status hr_relay(hr_port *port, int stream, hr_error *error) {
    hr_thread_be_patient();
    hr_status status = HR_OK;
    while (!status && !(status = hr_port_next_assignment(port, error)))
        status = relay_assignment(port, stream, error);
    return status;
}
