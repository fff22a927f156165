#include "workers/port.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "workers/arena.h"
#include "workers/thread.h"

/* How long a worker whose loader is gone may take to finish its sample and leave by itself. */
#define GRACE_MILLISECONDS 500
/* The descriptor can outlive the trainer, in a child that it has forked. */
#define PARENT_CHECK_MILLISECONDS 250

typedef struct watched {
    struct pollfd peer;
    pid_t parent;
} watched;

static void *watch(void *argument) {
    watched self = *(watched *)argument;
    free(argument);
    while (poll(&self.peer, 1, PARENT_CHECK_MILLISECONDS) <= 0 && getppid() == self.parent)
        continue;
    (void)poll(NULL, 0, GRACE_MILLISECONDS);
    _exit(0);
}

hr_status hr_port_watch(int descriptor, hr_error *error) {
    watched *argument = malloc(sizeof *argument);
    if (!argument)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory to start a worker");
    *argument = (watched){{.fd = descriptor, .events = POLLRDHUP}, getppid()};
    pthread_t thread;
    hr_status status = hr_thread_start(&thread, "headrace-watch", watch, argument, error);
    if (status)
        free(argument);
    else
        pthread_detach(thread);
    return status;
}

static hr_status tell(const hr_port *port, hr_message message, hr_error *error) {
    if (hr_message_send(port->socket, &message, -1))
        return HR_OK;
    if (errno == EPIPE || errno == ECONNRESET)
        return HR_END;
    return HR_FAIL(error, HR_ERROR_SYSTEM, "a worker cannot write to its loader: %m");
}

static hr_status hear(const hr_port *port, hr_message *message, int *descriptor, hr_error *error) {
    int got = hr_message_receive(port->socket, message, descriptor, true);
    if (got < 0)
        return HR_FAIL(error, HR_ERROR_SYSTEM, "a worker cannot read from its loader: %m");
    return got ? HR_OK : HR_END;
}

static hr_status locate(hr_port *port, hr_span span, void **data, hr_error *error) {
    *data = hr_mapping_at(&port->mapping, span.offset, span.size);
    return *data
               ? HR_OK
               : HR_FAIL(error, HR_ERROR_MEMORY,
                         "a worker cannot map shared memory for %" PRIu64 " bytes: %m", span.size);
}

static hr_status accept_grant(hr_port *port, hr_span grant, hr_error *error) {
    void *data = NULL;
    port->space = grant;
    return locate(port, grant, &data, error);
}

hr_status hr_port_open(hr_port *port, int socket, hr_error *error) {
    *port = (hr_port){.socket = socket, .queue_clock = -1, .mapping.file = -1};
    hr_status status = hear(port, &port->assignment, &port->mapping.file, error);
    if (status)
        return status;
    if (port->mapping.file < 0)
        return HR_FAIL(error, HR_ERROR_SYSTEM, "a worker has no descriptor left for shared memory");
    port->queue_clock = hr_queue_clock_open();
    return tell(port, (hr_message){.type = HR_MESSAGE_READY}, error);
}

void hr_port_close(hr_port *port) {
    hr_mapping_close(&port->mapping);
    if (port->queue_clock >= 0)
        close(port->queue_clock);
    port->queue_clock = -1;
    port->sheet = NULL;
    port->task = NULL;
}

hr_status hr_port_next_assignment(hr_port *port, hr_error *error) {
    void *sheet = NULL;
    hr_status status = hear(port, &port->assignment, NULL, error);
    if (!status)
        status = locate(port, port->assignment.sheet, &sheet, error);
    if (!status)
        status = accept_grant(port, port->assignment.space, error);
    port->sheet = status ? NULL : sheet;
    port->task = NULL;
    port->writing = port->writing_since = 0;
    port->assignment_started = hr_stamp_now(port->queue_clock);
    return status;
}

const hr_task *hr_port_claim(hr_port *port) {
    /* Races only with the loader setting HR_ASSIGNMENT_STOPPED, in hr_channel_stop. */
    uint64_t claimed = atomic_load(&port->sheet->claimed);
    uint64_t index = claimed & ~HR_ASSIGNMENT_STOPPED;
    port->task = NULL;
    if (index >= port->sheet->count)
        return NULL;
    if (index == 0)
        atomic_fetch_add(&port->sheet->claimed, 1);
    else if (claimed != index ||
             !atomic_compare_exchange_strong(&port->sheet->claimed, &claimed, index + 1))
        return NULL;
    port->task = &port->sheet->tasks[index];
    port->task_started = hr_now();
    return port->task;
}

hr_status hr_port_read(hr_port *port, hr_span span, hr_reader *reader, hr_error *error) {
    void *data = NULL;
    hr_status status = locate(port, span, &data, error);
    *reader = (hr_reader){.data = data, .size = span.size};
    return status;
}

hr_writer *hr_port_writer(hr_port *port) {
    port->writing_since = port->writing_since > 0 ? port->writing_since : hr_now();
    /* accept_grant has mapped it, so this cannot fail. */
    port->writer = (hr_writer){.capacity = port->space.size};
    if (port->space.size)
        port->writer.data = hr_mapping_at(&port->mapping, port->space.offset, port->space.size);
    return &port->writer;
}

hr_status hr_port_grow(hr_port *port, hr_error *error) {
    hr_message message = {.type = HR_MESSAGE_NEED, .space.size = port->writer.size};
    hr_status status = tell(port, message, error);
    if (!status)
        status = hear(port, &message, NULL, error);
    return status ? status : accept_grant(port, message.space, error);
}

static hr_span keep_written(hr_port *port) {
    hr_span written = {port->space.offset, port->writer.size};
    port->space.offset += hr_arena_align(written.size);
    port->space.size -= hr_arena_align(written.size);
    return written;
}

static void stop_writing(hr_port *port, double now) {
    port->writing += port->writing_since > 0 ? now - port->writing_since : 0;
    port->writing_since = 0;
}

void hr_port_finish_task(hr_port *port, hr_result result) {
    hr_task *task = port->task;
    if (port->assignment.type == HR_MESSAGE_SAMPLES && result != HR_RESULT_IMMOBILE)
        task->record = keep_written(port);
    task->result = result;
    task->seconds = hr_now() - port->task_started;
    stop_writing(port, port->task_started + task->seconds);
    port->task = NULL;
    /* Pairs with the acquire in hr_channel_finished, which then reads the task and its record. */
    atomic_fetch_add_explicit(&port->sheet->finished, 1, memory_order_release);
}

hr_status hr_port_finish_assignment(hr_port *port, hr_result result, hr_error *error) {
    hr_message message = {.type = HR_MESSAGE_DONE, .result = result, .samples = port->samples};
    if (port->assignment.type == HR_MESSAGE_COLLATE && result != HR_RESULT_RETRY)
        message.space = keep_written(port);
    hr_spent spent = hr_spent_between(port->assignment_started, hr_stamp_now(port->queue_clock));
    message.queued_share = spent.queued < spent.wall ? spent.queued / spent.wall : 1;
    message.cpu_share = spent.cpu < spent.wall ? spent.cpu / spent.wall : 1;
    message.stolen_share = spent.stolen < spent.wall ? spent.stolen / spent.wall : 0;
    stop_writing(port, port->assignment_started.wall + spent.wall);
    message.seconds = spent.wall;
    message.writing_share = port->writing < spent.wall ? port->writing / spent.wall : 1;
    for (size_t index = 0; index < HR_STEP_TIMES_IN_MESSAGE; index++) {
        message.step_times[index] = hr_step_times_take(&port->step_times);
        message.images[index] = hr_step_times_take(&port->images);
    }
    port->sheet = NULL;
    port->task = NULL;
    return tell(port, message, error);
}
