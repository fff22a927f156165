#include "tests/c/world.h"

#include <math.h>

#include "tests/c/support.h"

typedef struct actor {
    hr_worker worker;
    size_t made; /* of its assignment's samples; they are reported late, as a process's are */
    uint64_t least_number; /* of the next group that is bound to it */
    double next_at;        /* INFINITY while idle */
} actor;

typedef struct sample {
    hr_ticket ticket;
    size_t place; /* in its epoch's order */
    unsigned starts;
    bool replaced;
    double cost, queued;
} sample;

#define SAMPLE(pointer) HR_OWNER(pointer, sample, ticket)

typedef struct request {
    size_t slot;
    double ends;
    hr_answer answer;
    uint64_t bytes;
} request;

typedef struct world {
    const scenario *plan;
    hr_costs costs;
    hr_sched *sched;
    actor *actors; /* threads, processes, remote workers, the spare, and the trainer */
    size_t actor_count;
    actor *trainer;
    double now, trainer_at, waited;
    uint64_t random;
    int64_t *order, *next_order, *guessed_order;
    size_t guessed, drawn, delivered, live_groups;
    bool helping;
    actor *unborn, *starting; /* with a start_cost: the next process, and the one on its way */
    size_t born;
    request *requests;
    size_t in_flight;
    findings found;
} world;

static const key_facts *facts_of(const world *self, const hr_ticket *ticket) {
    return &self->plan->facts[ticket->key];
}

static void free_group(world *self, hr_group *group) {
    for (size_t index = 0; index < group->count; index++)
        free(SAMPLE(group->members[index]));
    free(group->members);
    free(group);
    self->live_groups--;
}

static hr_group *draw_group(world *self, const int64_t *order, size_t *next) {
    hr_group *group = zeroed(1, sizeof *group);
    group->members = zeroed(self->plan->batch_size, sizeof(hr_ticket *));
    for (; group->count < self->plan->batch_size && *next < self->plan->keys; ++*next) {
        sample *member = zeroed(1, sizeof *member);
        *member = (sample){.ticket.key = order[*next], .place = *next};
        group->members[group->count++] = &member->ticket;
    }
    self->live_groups++;
    return group;
}

static bool same_key(const hr_ticket *guess, const hr_ticket *real) {
    return guess->key == real->key;
}

static void submit(world *self, hr_group *group) {
    const hr_group *guess = hr_sched_next_guess(self->sched);
    size_t right = 0;
    for (size_t index = 0; guess && index < group->count; index++)
        right += same_key(guess->members[index], group->members[index]);
    bool usable =
        right == group->count || (right && guess->kept_open && guess->stage == HR_STAGE_OPEN);
    self->found.confirmed += usable;
    if (usable)
        hr_sched_confirm(self->sched, group, same_key);
    else
        require(hr_sched_submit(self->sched, group));
}

static void supply(world *self) {
    const scenario *plan = self->plan;
    for (hr_ticket *ticket = NULL; (ticket = hr_sched_next_failure(self->sched));) {
        SAMPLE(ticket)->replaced = ticket->key % 2;
        SAMPLE(ticket)->starts = 0;
        hr_sched_resolve_failure(self->sched, ticket, SAMPLE(ticket)->replaced);
    }
    for (size_t wanted = hr_sched_wanted(self->sched); wanted; wanted--) {
        if (self->drawn == plan->keys) {
            hr_sched_end_of_keys(self->sched);
            break;
        }
        hr_group *group = draw_group(self, self->order, &self->drawn);
        group->firm = plan->firm_every && self->drawn % plan->firm_every == 0;
        if (plan->settings.bound) /* the processes follow one thread */
            group->maker =
                &self->actors[1 + (self->drawn - 1) / plan->batch_size % plan->settings.workers]
                     .worker;
        submit(self, group);
    }
    while (plan->guess && self->guessed < plan->keys && hr_sched_guesses_wanted(self->sched)) {
        hr_group *group = draw_group(self, self->guessed_order, &self->guessed);
        group->kept_open = plan->guess == NEAR_GUESS;
        require(hr_sched_guess(self->sched, group));
    }
    size_t window = (self->drawn + plan->batch_size - 1) / plan->batch_size - self->delivered;
    if (window > self->found.widest_window)
        self->found.widest_window = window;
}

static bool declines(const world *self, const actor *who, const hr_ticket *ticket) {
    return who->worker.role == HR_ROLE_THREAD &&
           facts_of(self, ticket)->outcome == HR_OUTCOME_DECLINED;
}

static void start_sample(world *self, actor *who) {
    const hr_ticket *ticket = who->worker.tickets[who->made];
    bool real = !declines(self, who, ticket);
    assert_true(ticket->is_fetched);
    double crowding =
        self->plan->storage > 0 ? (double)hr_sched_active(self->sched) / self->plan->storage : 1;
    SAMPLE(ticket)->cost = real ? facts_of(self, ticket)->cost * fmax(crowding, 1) : 0;
    SAMPLE(ticket)->queued = self->starting ? SAMPLE(ticket)->cost : 0;
    SAMPLE(ticket)->cost += SAMPLE(ticket)->queued;
    who->next_at = self->now + SAMPLE(ticket)->cost;
    /* Nothing is cancelled and restarted. */
    if (real)
        assert_int_equal(++SAMPLE(ticket)->starts, 1);
}

static void report_samples(world *self, actor *who) {
    while (who->worker.reported < who->made) {
        const hr_ticket *ticket = who->worker.tickets[who->worker.reported];
        const key_facts *facts = facts_of(self, ticket);
        hr_outcome outcome = facts->outcome;
        if (!declines(self, who, ticket)) {
            outcome = outcome == HR_OUTCOME_DECLINED ? HR_OUTCOME_DONE : outcome;
            outcome = SAMPLE(ticket)->replaced ? HR_OUTCOME_DONE : outcome;
            hr_costs_observe(&self->costs, ticket->key,
                             (hr_cost){SAMPLE(ticket)->cost, facts->cost * self->plan->cpu_share,
                                       SAMPLE(ticket)->queued});
        }
        hr_sched_sample_done(self->sched, &who->worker, outcome,
                             outcome == HR_OUTCOME_DONE ? facts->bytes : 0);
    }
}

static void start_assignment(world *self, actor *who) {
    const hr_group *group = who->worker.group;
    who->made = 0;
    self->found.remote_assignments += who->worker.role == HR_ROLE_REMOTE;
    if (who->worker.assignment == HR_ASSIGNMENT_SAMPLES) {
        self->found.assignments++;
        start_sample(self, who);
        return;
    }
    bool collating = who->worker.assignment == HR_ASSIGNMENT_COLLATE;
    assert_true(collating ==
                (who->worker.role != HR_ROLE_THREAD && who->worker.role != HR_ROLE_TRAINER));
    for (size_t index = 0; who->worker.role == HR_ROLE_REMOTE && index < group->present; index++)
        assert_int_equal(group->members[index]->state, HR_TICKET_DEFERRED);
    if (self->plan->settings.bound && collating) {
        assert_ptr_equal(group->maker, &who->worker);
        assert_true(group->number >= who->least_number);
        who->least_number = group->number + 1;
    }
    who->next_at = self->now + (collating ? self->plan->collate_cost : self->plan->assemble_cost);
    for (size_t index = 0; collating && index < group->count; index++)
        if (group->members[index]->state == HR_TICKET_DEFERRED)
            who->next_at += facts_of(self, group->members[index])->cost;
}

static void start_process(world *self) {
    if (!self->unborn || self->starting ||
        self->born >= hr_sched_workers_wanted(self->sched, HR_ROLE_PROCESS))
        return;
    self->born++;
    self->starting = self->unborn++;
    self->starting->next_at = self->now + self->plan->start_cost;
}

static bool one_in(world *self, uint64_t many) {
    return many && !random_below(&self->random, many);
}

static void start_transfer(world *self, const hr_transfer *transfer) {
    const scenario *plan = self->plan;
    request *next = self->requests;
    while (next < self->requests + self->in_flight && next->slot != transfer->slot)
        next++;
    assert_int_equal(next == self->requests + self->in_flight, transfer->ticket != NULL);
    if (!transfer->ticket) { /* sometimes too late */
        *next = one_in(self, 3) ? *next : (request){next->slot, self->now, HR_ANSWER_CANCELLED, 0};
        return;
    }
    bool is_full = plan->capacity && self->in_flight >= plan->capacity;
    hr_answer fault = one_in(self, 4) ? HR_ANSWER_REFUSED : HR_ANSWER_FAULT;
    *next = (request){transfer->slot,
                      self->now + plan->latency * (one_in(self, plan->slow_every) ? 25 : 1),
                      is_full                           ? HR_ANSWER_OVERLOADED
                      : one_in(self, plan->fault_every) ? fault
                                                        : HR_ANSWER_FETCHED,
                      facts_of(self, transfer->ticket)->bytes};
    if (next->answer == HR_ANSWER_FETCHED && next->bytes > transfer->allowance)
        next->answer = HR_ANSWER_TOO_LARGE;
    self->in_flight++;
    if (++self->costs.storage.totals.requests == plan->outage) {
        hr_sched_end_fetching(self->sched);
        self->in_flight = 0;
    }
}

static void end_transfer(world *self, request *first) {
    request ended = *first;
    *first = self->requests[--self->in_flight];
    hr_sched_transfer_done(self->sched, ended.slot, self->now, ended.answer, ended.bytes);
}

static void pump(world *self) {
    hr_group *dropped = NULL;
    while ((dropped = hr_sched_collect(self->sched)))
        free_group(self, dropped);
    for (const hr_transfer *next = NULL; (next = hr_sched_next_transfer(self->sched, self->now));)
        start_transfer(self, next);
    hr_worker *worker = NULL;
    while ((worker = hr_sched_overrun(self->sched, self->now))) {
        actor *who = HR_OWNER(worker, actor, worker);
        if (worker->assignment == HR_ASSIGNMENT_SAMPLES) {
            report_samples(self, who);
            hr_sched_recall(self->sched, worker, who->made + 1);
        }
    }
    while ((worker = hr_sched_assign(self->sched, self->now)))
        start_assignment(self, HR_OWNER(worker, actor, worker));
    start_process(self);
    const char *fault = hr_sched_check(self->sched);
    if (fault)
        fail_msg("seed %llu: %s", (unsigned long long)self->plan->seed, fault);
}

/* The member that fails while its group is collated, or NULL. */
static hr_ticket *failing_member(const world *self, const hr_group *group) {
    for (size_t index = 0; index < group->present; index++) {
        hr_ticket *ticket = group->members[index];
        if (ticket->state == HR_TICKET_DEFERRED && !SAMPLE(ticket)->replaced &&
            facts_of(self, ticket)->outcome == HR_OUTCOME_FAILED)
            return ticket;
    }
    return NULL;
}

static bool dies(world *self, actor *who) {
    hr_worker *worker = &who->worker;
    if ((worker->role != HR_ROLE_PROCESS && worker->role != HR_ROLE_REMOTE) ||
        !self->plan->mortality || random_below(&self->random, self->plan->mortality))
        return false;
    if (worker->assignment == HR_ASSIGNMENT_SAMPLES) {
        report_samples(self, who);
        SAMPLE(worker->tickets[who->made])->starts = 0;
    }
    who->next_at = INFINITY;
    hr_sched_assignment_done(self->sched, worker, self->now, HR_OUTCOME_DECLINED, 0);
    return true;
}

static void advance(world *self, actor *who) {
    if (who == self->starting) {
        who->next_at = INFINITY;
        self->starting = NULL;
        hr_sched_enlist(self->sched, &who->worker);
        return;
    }
    if (dies(self, who))
        return;
    hr_worker *worker = &who->worker;
    hr_outcome outcome = HR_OUTCOME_DONE;
    uint64_t bytes = 0;
    if (worker->assignment == HR_ASSIGNMENT_SAMPLES) {
        if (++who->made < worker->count) {
            start_sample(self, who);
            return;
        }
        report_samples(self, who);
    } else {
        const hr_group *group = worker->group;
        require(group);
        for (size_t index = 0; self->plan->settings.bound && index < group->count; index++)
            if (worker->assignment == HR_ASSIGNMENT_COLLATE)
                hr_costs_observe(&self->costs, -1,
                                 (hr_cost){.wall = facts_of(self, group->members[index])->cost});
        for (size_t index = 0; index < group->count; index++)
            bytes += facts_of(self, group->members[index])->bytes;
        if (worker->assignment == HR_ASSIGNMENT_ASSEMBLE && self->plan->unstackable &&
            !group->collated && !group->failed && group->present)
            outcome = HR_OUTCOME_DECLINED;
        hr_ticket *failing =
            worker->assignment == HR_ASSIGNMENT_COLLATE ? failing_member(self, group) : NULL;
        if (failing) {
            hr_sched_member_failed(self->sched, failing, 0);
            outcome = HR_OUTCOME_DECLINED;
        }
    }
    who->next_at = INFINITY;
    self->helping &= who != self->trainer;
    hr_sched_assignment_done(self->sched, worker, self->now, outcome, bytes);
}

static void receive(world *self, hr_group *group) {
    const scenario *plan = self->plan;
    hr_order order = plan->settings.order;
    size_t number = self->delivered + group->number - group->turn;
    assert_true(order != HR_ORDER_STRICT || number == self->delivered);
    bool last = (self->delivered + 1) * plan->batch_size >= plan->keys;
    bool may_go_whole = plan->settings.whole_batches || plan->settings.collate || plan->unstackable;
    for (size_t key = 0; key < plan->keys; key++)
        may_go_whole |= plan->facts[key].outcome == HR_OUTCOME_IMMOBILE;
    assert_true(order == HR_ORDER_BATCHES || last || may_go_whole ||
                group->count == plan->batch_size);
    assert_true(!group->firm || number == self->delivered);
    bool failed = false;
    for (size_t index = 0; index < group->count; index++) {
        const hr_ticket *ticket = group->members[index];
        uint64_t drawn_for = SAMPLE(ticket)->place / plan->batch_size;
        assert_int_equal(self->order[SAMPLE(ticket)->place], ticket->key);
        assert_true((order == HR_ORDER_SAMPLES && !group->firm) ||
                    SAMPLE(ticket)->place == number * plan->batch_size + index ||
                    (group->present < group->count && drawn_for == number));
        assert_int_equal(ticket->state == HR_TICKET_SKIPPED, index >= group->present);
        assert_true(self->delivered <= drawn_for + plan->settings.max_delay);
        assert_int_equal(self->found.batch_of[ticket->key], SIZE_MAX);
        self->found.batch_of[ticket->key] = self->delivered;
        self->found.moved += drawn_for != self->delivered;
        if (self->delivered > drawn_for + self->found.longest_delay)
            self->found.longest_delay = self->delivered - drawn_for;
        failed |= ticket->state == HR_TICKET_FAILED;
    }
    assert_int_equal(failed, group->failed);
    assert_false(failed && plan->settings.tolerant);
    self->delivered++;
    free_group(self, group);
}

/* Lets the trainer ask for a batch, if it is free to. */
static void serve_trainer(world *self) {
    hr_worker *helper = &self->trainer->worker;
    if (self->now < self->trainer_at || helper->assignment != HR_ASSIGNMENT_NONE)
        return;
    if (self->helping)
        hr_sched_withdraw(self->sched, helper);
    hr_group *group = hr_sched_deliver(self->sched, self->now);
    self->helping = !group;
    if (group) {
        receive(self, group);
        self->waited += self->now - self->trainer_at;
        if (self->delivered == 1)
            self->found.first_wait = self->waited;
        self->trainer_at = self->now + self->plan->step;
    } else {
        hr_sched_enlist(self->sched, helper);
    }
    supply(self);
    pump(self);
}

static void next_event(world *self) {
    actor *first = self->actors;
    for (size_t index = 1; index < self->actor_count; index++)
        if (self->actors[index].next_at < first->next_at)
            first = &self->actors[index];
    double alarm = hr_sched_alarm(self->sched);
    assert_true(alarm > self->now); /* or the dispatcher would spin */
    request *answer = self->in_flight ? self->requests : NULL;
    for (size_t index = 1; index < self->in_flight; index++)
        answer = self->requests[index].ends < answer->ends ? &self->requests[index] : answer;
    double at = fmin(fmin(first->next_at, alarm), answer ? answer->ends : INFINITY);
    bool called = hr_sched_next_failure(self->sched) || hr_sched_deliverable(self->sched);
    if (!self->helping || (called && self->trainer->worker.assignment == HR_ASSIGNMENT_NONE))
        at = fmin(at, fmax(self->trainer_at, self->now));
    if (isinf(at))
        fail_msg("seed %llu: the epoch has stalled", (unsigned long long)self->plan->seed);
    if (self->helping)
        self->found.waits[hr_sched_holdup(self->sched)] += at - self->now;
    self->now = at;
    if (first->next_at == at)
        advance(self, first);
    else if (answer && answer->ends == at)
        end_transfer(self, answer);
    pump(self);
}

static void draw_order(world *self, int64_t *order, bool shuffle) {
    for (size_t index = 0; index < self->plan->keys; index++) {
        size_t other = shuffle ? random_below(&self->random, index + 1) : index;
        order[index] = order[other];
        order[other] = (int64_t)index;
    }
}

static void run_epoch(world *self, size_t abandon_after) {
    const scenario *plan = self->plan;
    memcpy(self->order, self->next_order, plan->keys * sizeof *self->order);
    draw_order(self, self->next_order, plan->shuffle);
    draw_order(self, self->guessed_order, true);
    for (size_t index = 0; index < plan->keys; index++) {
        if (plan->guess == RIGHT_GUESS || (plan->guess == NEAR_GUESS && index % 5))
            self->guessed_order[index] = self->next_order[index];
        self->found.batch_of[index] = SIZE_MAX;
    }
    self->found = (findings){.batch_of = self->found.batch_of};
    self->guessed = self->drawn = self->delivered = 0;
    self->waited = 0;
    double started = self->trainer_at;
    while (self->now < started)
        next_event(self);
    hr_sched_begin_epoch(self->sched);
    require(plan->latency <= 0 || hr_sched_begin_fetching(self->sched));
    size_t batches = (plan->keys + plan->batch_size - 1) / plan->batch_size;
    size_t wanted = abandon_after && abandon_after < batches ? abandon_after : batches;
    for (serve_trainer(self); self->delivered < wanted; serve_trainer(self))
        next_event(self);
    assert_int_equal(hr_sched_epoch_over(self->sched), wanted == batches);
    for (size_t key = 0; wanted == batches && key < plan->keys; key++)
        assert_int_not_equal(self->found.batch_of[key], SIZE_MAX);
    self->found.idleness = self->waited / (self->trainer_at - started);
}

static void enlist_actors(world *self) {
    size_t workers = self->plan->settings.workers;
    size_t threads = self->plan->settings.native ? workers : 1;
    size_t makers = threads + workers + self->plan->settings.remote;
    self->actor_count = makers + 2;
    self->actors = zeroed(self->actor_count, sizeof(actor));
    self->trainer = &self->actors[self->actor_count - 1];
    self->unborn = self->plan->start_cost > 0 ? &self->actors[threads] : NULL;
    for (size_t index = 0; index < self->actor_count; index++) {
        actor *who = &self->actors[index];
        who->next_at = INFINITY;
        who->worker.role = index < threads             ? HR_ROLE_THREAD
                           : index < threads + workers ? HR_ROLE_PROCESS
                           : index < makers            ? HR_ROLE_REMOTE
                           : who != self->trainer      ? HR_ROLE_SPARE
                                                       : HR_ROLE_TRAINER;
        if (who != self->trainer && !(self->unborn && who->worker.role == HR_ROLE_PROCESS))
            hr_sched_enlist(self->sched, &who->worker);
    }
}

findings world_run(const scenario *plan) {
    world self = {.plan = plan, .random = plan->seed};
    hr_costs_init(&self.costs, plan->keys);
    self.sched = hr_sched_create(&plan->settings, &self.costs);
    require(self.sched);
    self.order = zeroed(plan->keys, sizeof *self.order);
    self.next_order = zeroed(plan->keys, sizeof *self.order);
    self.guessed_order = zeroed(plan->keys, sizeof *self.order);
    draw_order(&self, self.next_order, plan->shuffle);
    self.found.batch_of = zeroed(plan->keys, sizeof(size_t));
    self.requests = zeroed(plan->latency > 0 ? HR_MOST_TRANSFERS : 1, sizeof *self.requests);
    enlist_actors(&self);
    for (size_t epoch = 0; epoch < plan->epochs; epoch++)
        run_epoch(&self, epoch ? 0 : plan->abandon_after);

    self.found.workers = hr_sched_active(self.sched);
    self.found.born = self.born;
    self.found.fetches = self.costs.storage.totals;
    hr_sched_abandon(self.sched);
    for (pump(&self); self.live_groups; pump(&self)) {
        self.trainer_at = INFINITY;
        next_event(&self);
    }
    hr_sched_status status = hr_sched_describe(self.sched);
    assert_int_equal(status.held_bytes, 0);
    self.found.peak_bytes = status.peak_bytes;
    hr_sched_destroy(self.sched);
    hr_costs_free(&self.costs);
    free(self.actors);
    free(self.requests);
    free(self.order);
    free(self.next_order);
    free(self.guessed_order);
    return self.found;
}
