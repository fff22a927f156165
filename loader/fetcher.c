/* The thread that talks to the fetcher, a process that reads from remote storage.
 *
 * Each hr_fetch_order that starts a transfer gets exactly one hr_fetch_reply, also if a later order
 * cancels it. hr_pump writes orders down under the lock, and this thread sends them. It never
 * blocks on the socket, so it reads replies even while the fetcher takes no orders. A reply's bytes
 * go straight to a block of the arena, which is this thread's until they are complete.
 *
 * Without a fetcher, tickets skip the stage, and whoever makes a sample fetches for itself. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "loader/runtime.h"

/* One connection. All of this is the thread's own. */
typedef struct line {
    int socket;
    hr_orders sending;
    size_t sent;
    hr_fetch_reply reply;
    hr_stored body;
    size_t received; /* of the reply and its body */
} line;

static bool append(hr_orders *orders, const void *data, size_t size) {
    if (size > orders->capacity - orders->size) {
        /* Both are in memory already, so this cannot overflow. */
        size_t capacity = 2 * (orders->size + size);
        uint8_t *larger = realloc(orders->data, capacity);
        if (!larger)
            return false;
        orders->data = larger;
        orders->capacity = capacity;
    }
    if (size)
        memcpy(orders->data + orders->size, data, size);
    orders->size += size;
    return true;
}

void hr_fetcher_ring(hr_fetcher *self) {
    /* It fails only if the counter is full, and then the bell is ringing anyway. */
    if (self->doorbell >= 0)
        (void)eventfd_write(self->doorbell, 1);
}

void hr_fetcher_pump(hr_loader *loader, double now) {
    hr_fetcher *self = &loader->fetcher;
    bool had_none = !self->orders.size;
    for (const hr_transfer *next = NULL; (next = hr_sched_next_transfer(loader->sched, now));) {
        hr_key key = next->ticket ? hr_item_of(next->ticket)->key : (hr_key){0};
        hr_fetch_order order = {.slot = next->slot,
                                .cancels = !next->ticket,
                                .tries = next->ticket ? next->ticket->tries : 0,
                                .allowance = next->allowance,
                                .key = key.number,
                                .name_size = key.name_size};
        if (!append(&self->orders, &order, sizeof order) ||
            !append(&self->orders, key.name, key.name_size)) {
            self->orders.size = 0;
            hr_loader_fail(loader, &(hr_error){HR_ERROR_MEMORY, "no memory to fetch a sample"});
            return;
        }
    }
    if (had_none && self->orders.size)
        hr_fetcher_ring(self);
}

static bool is_passing(void) {
    return errno == EAGAIN || errno == EINTR;
}

static bool send_orders(line *self) {
    ssize_t sent = send(self->socket, self->sending.data + self->sent,
                        self->sending.size - self->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
    self->sent += sent > 0 ? (size_t)sent : 0;
    return sent >= 0 || is_passing();
}

static bool make_room(hr_loader *loader, line *self) {
    if (self->reply.size > HR_MAX_RECORD_BYTES || self->reply.answer > HR_ANSWER_CANCELLED)
        return false;
    hr_lock(loader);
    bool has_room = hr_make_room(loader, &(hr_writer){.size = self->reply.size}, &self->body);
    hr_unlock(loader);
    return has_room;
}

static void take_reply(hr_loader *loader, line *self) {
    hr_lock(loader);
    hr_storage_totals *totals = &loader->history->costs.storage.totals;
    totals->requests += self->reply.requests;
    totals->bytes += self->reply.downloaded;
    hr_ticket *ticket = hr_sched_transfer_done(
        loader->sched, self->reply.slot, hr_now(), (hr_answer)self->reply.answer,
        self->reply.answer == HR_ANSWER_TOO_LARGE ? self->reply.needed
                                                  : hr_arena_align(self->reply.size));
    if (ticket)
        hr_item_of(ticket)->fetched = self->body;
    else
        hr_stored_release(&loader->arena, &self->body);
    hr_pump(loader);
    hr_unlock(loader);
    self->body = (hr_stored){0};
    self->received = 0;
}

/* Up to the end of one reply. False once the line is of no more use. */
static bool receive(hr_loader *loader, line *self) {
    const size_t head = sizeof self->reply;
    while (self->received < head || self->received - head < self->reply.size) {
        bool in_head = self->received < head;
        if (!in_head && !self->body.block && !make_room(loader, self))
            return false;
        size_t done = in_head ? self->received : self->received - head;
        uint8_t *to = in_head ? (uint8_t *)&self->reply : self->body.block->data;
        ssize_t got =
            recv(self->socket, to + done, (in_head ? head : self->reply.size) - done, MSG_DONTWAIT);
        if (got <= 0)
            return got < 0 && is_passing();
        self->received += (size_t)got;
    }
    take_reply(loader, self);
    return true;
}

/* Called and left with the lock. */
static void hang_up(hr_loader *loader, line *self) {
    loader->fetcher.socket =
        -1; /* first, or a child forked meanwhile would close a stranger's file */
    close(self->socket);
    hr_stored_release(&loader->arena, &self->body);
    loader->fetcher.orders.size = self->sending.size = 0;
    *self = (line){.socket = -1, .sending = self->sending};
    loader->fetcher.was_lost = true;
    hr_sched_end_fetching(loader->sched);
    hr_pump(loader);
}

/* False once the line is of no more use. */
static bool exchange(hr_loader *loader, line *self) {
    if (self->sent < self->sending.size && !send_orders(self))
        return false;
    bool has_more = self->sent < self->sending.size;
    struct pollfd events[] = {{self->socket, has_more ? POLLIN | POLLOUT : POLLIN, 0},
                              {loader->fetcher.doorbell, POLLIN, 0}};
    /* Orders that came while the last ones were being sent have rung already. */
    if (poll(events, 2, self->sent && !has_more ? 0 : -1) < 0)
        return is_passing();
    eventfd_t rings = 0;
    if (events[1].revents)
        (void)eventfd_read(loader->fetcher.doorbell, &rings); /* only to silence it */
    return !(events[0].revents & ~POLLOUT) || receive(loader, self);
}

static void *run_fetcher(void *argument) {
    hr_loader *loader = argument;
    line self = {0};
    hr_lock(loader);
    while (!loader->stopping) {
        self.socket = loader->fetcher.socket;
        if (self.sent == self.sending.size) {
            hr_orders spent = {self.sending.data, 0, self.sending.capacity};
            self.sending = loader->fetcher.orders;
            self.sent = 0;
            loader->fetcher.orders = spent;
        }
        hr_unlock(loader);
        bool is_alive = exchange(loader, &self);
        hr_lock(loader);
        if (!is_alive && self.socket >= 0)
            hang_up(loader, &self);
    }
    free(self.sending.data);
    hr_loader_leave(loader);
    return NULL;
}

static hr_status start_thread(hr_loader *loader, hr_error *error) {
    hr_fetcher *self = &loader->fetcher;
    if (self->doorbell < 0 && (self->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot set up fetching: %m");
    hr_status status = hr_thread_start(&self->thread, "headrace-fetch", run_fetcher, loader, error);
    self->has_thread = !status;
    loader->live_threads += !status;
    return status;
}

hr_status hr_loader_attach_fetcher(hr_loader *loader, int socket, hr_error *error) {
    hr_fetcher *self = &loader->fetcher;
    hr_lock(loader);
    hr_status status = HR_OK;
    if (self->socket >= 0 || loader->bound)
        status = HR_FAIL(error, HR_ERROR_ARGUMENT, "this loader takes no fetcher");
    if (!status && !self->has_thread)
        status = start_thread(loader, error);
    if (!status && !hr_sched_begin_fetching(loader->sched))
        status = HR_FAIL(error, HR_ERROR_MEMORY, "no memory to set up fetching");
    if (!status) {
        self->socket = socket;
        hr_fetcher_ring(self);
    }
    self->was_lost = false;
    hr_unlock(loader);
    if (status)
        close(socket);
    return status;
}
