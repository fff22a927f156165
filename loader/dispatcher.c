/* The thread that talks to the worker processes and keeps the scheduler's alarm. The trainer wakes
 * this one thread, not every worker that has new work. */
#include <errno.h>
#include <math.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "loader/runtime.h"

#define EVENTS_AT_ONCE 32
#define LONGEST_SLEEP_MILLISECONDS 60000

void hr_dispatcher_ring(hr_loader *loader) {
    if (loader->dispatcher_alarm == 0)
        return;
    loader->dispatcher_alarm = 0;
    /* It fails only if the counter is full, and then the bell is ringing anyway. */
    (void)eventfd_write(loader->doorbell, 1);
}

static void send_messages(hr_loader *loader) {
    while (!hr_list_empty(&loader->outbox) && !loader->stopping) {
        hr_process *process = HR_OWNER(loader->outbox.next, hr_process, outbox);
        hr_list_remove(&process->outbox);
        hr_message message = process->channel.outgoing;
        hr_unlock(loader);
        bool sent = hr_message_send(process->socket, &message, -1);
        hr_lock(loader);
        if (!sent)
            hr_process_mark_dead(loader, process);
    }
}

static void receive_message(hr_loader *loader, hr_process *process) {
    hr_message message;
    int got = hr_message_receive(process->socket, &message, NULL, false);
    if (got < 0 && errno == EAGAIN)
        return;
    hr_lock(loader);
    if (got <= 0)
        hr_process_lose(loader, process);
    else if (!loader->failure.status && process->state != HR_PROCESS_MARKED_DEAD)
        hr_process_handle(loader, process, &message);
    hr_unlock(loader);
}

/* Called and left with the lock. */
static void await_events(hr_loader *loader) {
    double alarm = hr_sched_alarm(loader->sched);
    int timeout = (int)fmin(fmax(ceil((alarm - hr_now()) * 1e3), 0), LONGEST_SLEEP_MILLISECONDS);
    loader->dispatcher_alarm = timeout ? alarm : 0;
    hr_unlock(loader);
    struct epoll_event events[EVENTS_AT_ONCE];
    int count = epoll_wait(loader->poller, events, EVENTS_AT_ONCE, timeout);
    hr_error error = {.status = HR_OK};
    if (count < 0 && errno != EINTR)
        hr_error_set(&error, HR_ERROR_SYSTEM, "cannot wait for the workers: %m");
    for (int index = 0; index < count; index++) {
        eventfd_t rings = 0;
        if (events[index].data.ptr)
            receive_message(loader, events[index].data.ptr);
        else
            (void)eventfd_read(loader->doorbell, &rings); /* only to silence it */
    }
    hr_lock(loader);
    loader->dispatcher_alarm = 0;
    if (error.status)
        hr_loader_fail(loader, &error);
}

static void *run_dispatcher(void *argument) {
    hr_loader *loader = argument;
    hr_lock(loader);
    for (;;) {
        hr_pump(loader);
        send_messages(loader);
        if (loader->stopping || loader->failure.status)
            break;
        await_events(loader);
    }
    hr_loader_leave(loader);
    return NULL;
}

static bool listen_to(const hr_loader *loader, int descriptor, hr_process *process) {
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = process};
    return !epoll_ctl(loader->poller, EPOLL_CTL_ADD, descriptor, &event);
}

hr_status hr_dispatcher_start(hr_loader *loader, hr_error *error) {
    loader->poller = epoll_create1(EPOLL_CLOEXEC);
    if (loader->poller >= 0)
        loader->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (loader->doorbell < 0 || !listen_to(loader, loader->doorbell, NULL))
        return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot set up the loader's event loop: %m");
    hr_status status =
        hr_thread_start(&loader->dispatcher, "headrace-io", run_dispatcher, loader, error);
    loader->dispatcher_started = !status;
    loader->live_threads += !status;
    return status;
}

hr_status hr_loader_attach(hr_loader *loader, size_t slot, int socket, hr_error *error) {
    /* A worker that has died already is reported like any other, by the dispatcher. */
    hr_message hello = {.type = HR_MESSAGE_ARENA};
    bool greeted = hr_message_send(socket, &hello, loader->arena.mapping.file) || errno == EPIPE ||
                   errno == ECONNRESET;
    hr_lock(loader);
    hr_status status = HR_OK;
    hr_process *process = slot < loader->slots ? &loader->processes[slot] : NULL;
    if (!process || process->state != HR_PROCESS_VACANT) {
        status = HR_FAIL(error, HR_ERROR_ARGUMENT, "slot %zu is not vacant", slot);
    } else {
        process->socket = socket;
        if (greeted && listen_to(loader, socket, process)) {
            process->state = HR_PROCESS_STARTING;
            loader->attached[process->worker.role]++;
        } else {
            process->socket = -1;
            status = HR_FAIL(error, HR_ERROR_SYSTEM, "cannot connect to worker %zu: %m", slot);
        }
    }
    hr_unlock(loader);
    if (status)
        close(socket);
    return status;
}
