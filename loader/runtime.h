/* The inside of a loader.
 *
 * One lock, the history's, guards the scheduler, the arena and everything here that changes. It is
 * never held while a sample is made, a batch is copied or a socket is used. Whoever changes
 * something calls hr_pump before unlocking, which hands out every assignment that can start.
 *
 * An assignment belongs to its worker from hr_sched_assign to hr_sched_assignment_done, and until
 * then nobody frees its samples or its batch, so the worker reads them without the lock. Nothing is
 * cancelled. Pool threads and the waiting trainer report their own assignments; the dispatcher
 * thread does all I/O with the workers and reports those of the processes. None of them ever needs
 * Python's GIL.
 *
 * A process that dies is only marked. The trainer's thread reaps it, resolves samples' failures and
 * attaches new processes, since those take the bindings; meanwhile all other work goes on.
 *
 * The first error that is not a sample's own is kept in `failure`, and stops all new work. The
 * loader is freed by hr_loader_destroy, or by the last thread to leave if that gave up waiting. */
#ifndef HR_LOADER_RUNTIME_H
#define HR_LOADER_RUNTIME_H

#include "loader/history.h"
#include "loader/private.h"
#include "sched/scheduler.h"
#include "workers/channel.h"
#include "workers/collate.h"

typedef struct hr_item {
    hr_ticket ticket;
    hr_key key; /* what to make: the ticket's key or its replacement; it owns the name */
    hr_stored stored, fetched;
    double seconds; /* that it took */
} hr_item;

struct hr_batch {
    hr_group group;
    uint64_t number;
    hr_seeds seeds;
    uint64_t samples; /* as the worker of a bound batch has counted them */
    hr_stored collated;
    bool failed;
    bool probe; /* a collation of it has failed */
    hr_value value;
    void *owner; /* of an order to a factory */
    hr_ticket *members[];
};

typedef struct hr_pool_thread {
    hr_worker worker;
    hr_loader *loader;
    pthread_t id;
    pthread_cond_t wake;
    int queue_clock;
    void *local; /* the source's */
    hr_step_times step_times;
} hr_pool_thread;

typedef enum hr_process_state {
    HR_PROCESS_VACANT,
    HR_PROCESS_STARTING,
    HR_PROCESS_READY,
    HR_PROCESS_MARKED_DEAD, /* its messages are ignored; the dispatcher will close its socket */
    HR_PROCESS_LOST         /* it keeps its assignment and its grant until it is known to be dead */
} hr_process_state;

typedef struct hr_process {
    hr_worker worker;
    hr_process_state state;
    hr_channel channel;
    int socket;                     /* -1 for none; only the dispatcher closes it while that runs */
    double cpu_share, queued_share; /* of its last assignment */
    double stolen_share;            /* of the assignment that has just ended */
    bool has_started;               /* some process in this slot has */
    bool died_starting;
    uint8_t strikes; /* for deaths in a row that no work is to blame for */
    hr_link outbox;
} hr_process;

#define HR_READAHEAD_THREADS 4 /* opening a file can be as slow as reading it */
#define HR_READAHEAD_KEYS 16384

typedef struct hr_readahead {
    int64_t *keys; /* a ring; NULL until it is needed */
    size_t queued, taken;
    pthread_cond_t wake;
    pthread_t threads[HR_READAHEAD_THREADS];
    size_t thread_count;
} hr_readahead;

typedef struct hr_orders {
    uint8_t *data;
    size_t size, capacity;
} hr_orders;

typedef struct hr_fetcher {
    int socket; /* -1 for none; only its thread closes it while that runs */
    int doorbell;
    hr_orders orders; /* that the thread has yet to take */
    pthread_t thread;
    bool has_thread, was_lost;
} hr_fetcher;

typedef struct hr_allowance {
    bool joined, busy;
    uint64_t bytes;      /* for all of the process's loaders */
    uint64_t idle_bytes; /* that this one holds between epochs */
} hr_allowance;

struct hr_loader {
    hr_settings settings;
    hr_allowance allowance;
    hr_history *history;
    hr_source *source;
    hr_sched *sched;
    hr_arena arena;
    hr_buffer_pool *buffers;
    size_t largest_batch;
    hr_keytable repeats;
    uint64_t seed, epoch, positions, submitted; /* these and `repeats` are the trainer's alone */
    uint64_t guessed_positions;
    uint64_t native_salt;
    uint64_t delivered, moved;
    hr_error failure;

    hr_worker trainer;
    pthread_cond_t trainer_wake;
    bool trainer_wake_made, trainer_asleep;
    double last_delivery, asked_at; /* asked_at is 0 unless the trainer is waiting for a batch */
    double held_up[HR_CAUSE_COUNT]; /* in this wait */
    hr_cause holdup;
    double holdup_since;

    hr_pool_thread *threads;
    size_t thread_count;
    size_t sample_threads; /* that one sample may use, where there are more cores than workers */
    hr_cpus cpus;
    hr_readahead readahead;
    hr_fetcher fetcher;
    hr_process *processes; /* settings.workers, the spare and the remote ones; or NULL */
    size_t slots;
    size_t attached[HR_ROLE_COUNT]; /* slots that are not vacant */
    size_t lost;
    hr_seeding seeding;
    bool spare_allowed, tolerant, sizes_itself, bound;
    bool may_pack; /* its samples' records are read only here */

    pthread_t dispatcher;
    int poller, doorbell;
    double dispatcher_alarm; /* when it will wake by itself; 0 while it is awake or has been rung */
    hr_link outbox;

    size_t live_threads;
    bool dispatcher_started, stopping, orphaned;
};

/* loader.c */
void hr_loader_fail(hr_loader *loader, const hr_error *error);
/* The last act of each of the loader's threads. Unlocks. */
void hr_loader_leave(hr_loader *loader);

/* allowance.c; they set settings.memory_budget for a loader that was given none */
void hr_allowance_join(hr_loader *loader);
void hr_allowance_update(hr_loader *loader);
void hr_allowance_leave(hr_loader *loader);

/* epoch.c */
void hr_pump(hr_loader *loader);
/* For the journal, as its assignment ends. */
void hr_note_assignment(hr_loader *loader, const hr_worker *worker, double now);

/* batch.c */
hr_batch *hr_batch_create(const hr_key *keys, size_t count);
/* False, with nothing changed, if memory is short. */
bool hr_item_set_key(hr_item *item, hr_key key);
/* Points a writer that has only counted at that much of the arena, or else fails the loader. */
bool hr_make_room(hr_loader *loader, hr_writer *writer, hr_stored *stored);
/* The node of its array of that index. */
bool hr_batch_node(const hr_batch *batch, size_t index, hr_node *node);
/* Makes the text its value, as an error. */
hr_status hr_batch_fail(hr_batch *batch, const void *text, size_t size);
/* For the public calls: if `*batch` is an error, releases it and returns HR_ERROR_DATA. */
hr_status hr_batch_unless_failed(hr_batch **batch, hr_error *error);
void hr_batch_release_records(hr_batch *batch, hr_arena *arena);

/* pool.c; the assembly unlocks while it copies */
/* Starts the threads that the scheduler wants and does not have. */
hr_status hr_pool_grow(hr_loader *loader, hr_error *error);
void hr_run_assembly(hr_loader *loader, hr_worker *worker);

/* readahead.c */
void hr_readahead_add(hr_loader *loader, const hr_group *group);
void hr_readahead_wake(hr_readahead *self);
void hr_readahead_free(hr_readahead *self);

/* fetcher.c */
void hr_fetcher_pump(hr_loader *loader, double now);
void hr_fetcher_ring(hr_fetcher *self);

/* dispatcher.c */
hr_status hr_dispatcher_start(hr_loader *loader, hr_error *error);
void hr_dispatcher_ring(hr_loader *loader);

/* process.c */
void hr_process_start_assignment(hr_loader *loader, hr_process *process);
/* Collects what the process has finished, and takes back what it has not started. */
void hr_process_cut_short(hr_loader *loader, hr_process *process);
void hr_process_handle(hr_loader *loader, hr_process *process, const hr_message *message);
/* The ticket that the process has started and not finished, or NULL. */
hr_ticket *hr_process_current(const hr_process *process);
/* Replaces a member's record by its error, during a collation that must then end as DECLINED. */
void hr_process_fail_member(hr_loader *loader, hr_ticket *ticket, hr_stored problem);

/* recovery.c */
void hr_process_mark_dead(hr_loader *loader, hr_process *process);
/* For the dispatcher, once the socket has ended. */
void hr_process_lose(hr_loader *loader, hr_process *process);
size_t hr_vacant_slot(const hr_loader *loader);
size_t hr_lost_slot(const hr_loader *loader);

static inline void hr_lock(hr_loader *loader) {
    pthread_mutex_lock(&loader->history->lock);
}

static inline void hr_unlock(hr_loader *loader) {
    pthread_mutex_unlock(&loader->history->lock);
}

static inline hr_item *hr_item_of(const hr_ticket *ticket) {
    return HR_OWNER(ticket, hr_item, ticket);
}

static inline hr_batch *hr_batch_of(const hr_group *group) {
    return HR_OWNER(group, hr_batch, group);
}

#endif
