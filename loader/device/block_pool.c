#include "loader/device/block_pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "sched/list.h"

#define WIDEST_FIT 4 /* a block serves sizes down to this part of its own */

typedef struct block {
    hr_buffer buffer;
    hr_link link;
    bool claimed;
} block;

typedef struct block_pool {
    hr_supplier supplier;
    pid_t process; /* in a forked child, the lock may be held by a thread that is not there */
    pthread_mutex_t lock;
    hr_link idle, lent;
} block_pool;

static hr_buffer *take(hr_supplier *supplier, size_t bytes) {
    block_pool *self = (block_pool *)supplier;
    block *best = NULL;
    pthread_mutex_lock(&self->lock);
    HR_LIST_EACH (link, &self->idle) {
        block *other = HR_OWNER(link, block, link);
        size_t size = other->buffer.capacity;
        if (size >= bytes && size / WIDEST_FIT <= bytes && (!best || size < best->buffer.capacity))
            best = other;
    }
    if (best) {
        hr_list_remove(&best->link);
        hr_list_append(&self->lent, &best->link);
    }
    pthread_mutex_unlock(&self->lock);
    return best ? &best->buffer : NULL;
}

static void give_back(hr_supplier *supplier, hr_buffer *buffer) {
    block_pool *self = (block_pool *)supplier;
    block *own = (block *)buffer;
    if (self->process != getpid())
        return;
    pthread_mutex_lock(&self->lock);
    hr_list_remove(&own->link);
    if (own->claimed)
        free(own);
    else
        hr_list_append(&self->idle, &own->link);
    pthread_mutex_unlock(&self->lock);
}

static void destroy(hr_supplier *supplier) {
    block_pool *self = (block_pool *)supplier;
    if (self->process != getpid())
        return;
    while (hr_block_pool_withdraw(supplier, 0))
        continue;
    pthread_mutex_destroy(&self->lock);
    free(self);
}

hr_supplier *hr_block_pool_create(void) {
    block_pool *self = calloc(1, sizeof *self);
    if (!self || pthread_mutex_init(&self->lock, NULL)) {
        free(self);
        return NULL;
    }
    self->supplier = (hr_supplier){1, false, take, NULL, give_back, destroy};
    self->process = getpid();
    hr_list_init(&self->idle);
    hr_list_init(&self->lent);
    return &self->supplier;
}

bool hr_block_pool_add(hr_supplier *supplier, void *data, size_t capacity) {
    block_pool *self = (block_pool *)supplier;
    block *made = calloc(1, sizeof *made);
    if (!made)
        return false;
    made->buffer = (hr_buffer){.data = data, .capacity = capacity};
    pthread_mutex_lock(&self->lock);
    hr_list_append(&self->idle, &made->link);
    pthread_mutex_unlock(&self->lock);
    return true;
}

void hr_block_pool_claim(hr_supplier *supplier, const void *data) {
    block_pool *self = (block_pool *)supplier;
    pthread_mutex_lock(&self->lock);
    HR_LIST_EACH (link, &self->lent) {
        block *other = HR_OWNER(link, block, link);
        other->claimed |= other->buffer.data == data;
    }
    pthread_mutex_unlock(&self->lock);
}

void *hr_block_pool_withdraw(hr_supplier *supplier, size_t keep) {
    block_pool *self = (block_pool *)supplier;
    if (self->process != getpid())
        return NULL;
    size_t count = 0;
    pthread_mutex_lock(&self->lock);
    HR_LIST_EACH (link, &self->idle)
        count++;
    block *oldest = count > keep ? HR_OWNER(self->idle.next, block, link) : NULL;
    if (oldest)
        hr_list_remove(&oldest->link);
    pthread_mutex_unlock(&self->lock);
    void *data = oldest ? oldest->buffer.data : NULL;
    free(oldest);
    return data;
}
