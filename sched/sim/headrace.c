/* The real scheduler, with simulated workers and in the place of loader/ and the bindings. */
#include <math.h>
#include <stdlib.h>

#include "sched/order.h"
#include "sched/sim/store.h"
#include "sched/sim/trainer.h"

#define MAX_DELAY 64

typedef struct actor {
    hr_worker worker;
    hr_heap_node ends;
    size_t made; /* of its assignment's samples */
    bool sending;
} actor;

typedef struct simulation {
    hr_sim_trainer *trainer;
    const hr_scenario *scenario;
    hr_costs costs;
    hr_sched *sched;
    actor *actors; /* one thread, the processes, and the remote workers */
    hr_heap running;
    hr_sim_store store;
    size_t *order, *next_order;
    size_t drawn, guessed, lead; /* in batches */
    double now, link_free_at;
    bool short_of_memory;
} simulation;

static void free_group(hr_group *group) {
    for (size_t index = 0; index < group->count; index++)
        free(group->members[index]);
    free(group);
}

static hr_group *make_group(simulation *self, const size_t *order, size_t batch) {
    size_t count = hr_sim_batch_size(self->scenario, batch);
    hr_group *group = calloc(1, sizeof *group + count * sizeof(hr_ticket *));
    if (!group)
        return NULL;
    group->members = (hr_ticket **)(void *)(group + 1);
    while (group->count < count) {
        hr_ticket *member = malloc(sizeof *member);
        if (!member) {
            free_group(group);
            return NULL;
        }
        *member =
            (hr_ticket){.key = (int64_t)order[batch * self->scenario->batch_size + group->count]};
        group->members[group->count++] = member;
    }
    return group;
}

static bool same_key(const hr_ticket *guess, const hr_ticket *real) {
    return guess->key == real->key;
}

/* Putting a guess first gives a shuffle as good as any, so here the guess is simply right. What is
 * kept of an unforeseen one is its limit, and the delay that it brings to all other samples. */
static bool submit(simulation *self) {
    size_t batch = self->drawn++;
    hr_group *group = make_group(self, self->order, batch);
    for (size_t index = 0; group && batch >= self->lead && index < group->count; index++)
        group->members[index]->lateness =
            (int32_t)(self->lead * (self->trainer->batches - batch) / self->trainer->batches);
    if (group && hr_sched_next_guess(self->sched))
        hr_sched_confirm(self->sched, group, same_key);
    else if (group && !hr_sched_submit(self->sched, group)) {
        free_group(group);
        return false;
    }
    return group != NULL;
}

static bool guess(simulation *self) {
    hr_group *group = make_group(self, self->next_order, self->guessed++);
    if (!group || hr_sched_guess(self->sched, group))
        return group != NULL;
    free_group(group);
    return false;
}

static void supply(simulation *self) {
    size_t batches = self->trainer->batches;
    for (size_t wanted = hr_sched_wanted(self->sched); wanted && !self->short_of_memory; wanted--) {
        if (self->drawn == batches) {
            hr_sched_end_of_keys(self->sched);
            break;
        }
        self->short_of_memory |= !submit(self);
    }
    size_t lead = hr_most_lead(MAX_DELAY);
    size_t most = self->scenario->policy == HR_POLICY_HEADRACE && batches > lead ? lead : batches;
    for (size_t wanted = hr_sched_guesses_wanted(self->sched);
         wanted && self->guessed < most && !self->short_of_memory; wanted--)
        self->short_of_memory |= !guess(self);
}

static double cost_of(const simulation *self, const hr_ticket *ticket) {
    return self->scenario->costs[ticket->key];
}

static void report_samples(simulation *self, actor *who) {
    while (who->worker.reported < who->made) {
        const hr_ticket *ticket = who->worker.tickets[who->worker.reported];
        hr_costs_observe(&self->costs, ticket->key, (hr_cost){.wall = cost_of(self, ticket)});
        hr_sched_sample_done(self->sched, &who->worker, HR_OUTCOME_DONE, 1);
    }
}

static void go_on(simulation *self, actor *who) {
    const hr_worker *worker = &who->worker;
    double cost =
        worker->assignment == HR_ASSIGNMENT_SAMPLES ? cost_of(self, worker->tickets[who->made]) : 0;
    hr_heap_insert(&self->running, &who->ends, self->now + cost);
}

static void pump(simulation *self) {
    for (hr_group *dropped = NULL; (dropped = hr_sched_collect(self->sched));)
        free_group(dropped);
    hr_sim_store_pump(&self->store, self->now);
    hr_worker *worker = NULL;
    while ((worker = hr_sched_overrun(self->sched, self->now))) {
        actor *who = HR_OWNER(worker, actor, worker);
        report_samples(self, who);
        hr_sched_recall(self->sched, worker, who->made + 1);
    }
    while ((worker = hr_sched_assign(self->sched, self->now))) {
        actor *who = HR_OWNER(worker, actor, worker);
        who->made = 0;
        go_on(self, who);
    }
}

static void end_step(simulation *self, actor *who) {
    hr_heap_remove(&self->running, &who->ends);
    who->sending = who->worker.role == HR_ROLE_REMOTE && !who->sending;
    if (who->sending) {
        self->link_free_at = fmax(self->link_free_at, self->now) + self->scenario->passage;
        bool is_last = who->made + 1 >= who->worker.count;
        hr_heap_insert(&self->running, &who->ends,
                       self->link_free_at + (is_last ? self->scenario->round_trip : 0));
        return;
    }
    if (who->worker.assignment == HR_ASSIGNMENT_SAMPLES && ++who->made < who->worker.count) {
        go_on(self, who);
        return;
    }
    if (who->worker.assignment == HR_ASSIGNMENT_SAMPLES)
        report_samples(self, who);
    hr_sched_assignment_done(self->sched, &who->worker, self->now, HR_OUTCOME_DONE, 1);
}

/* Moves the clock to the next event, but not past `limit`. */
static void advance(simulation *self, double limit) {
    hr_heap_node *next = hr_heap_top(&self->running);
    double alarm = hr_sched_alarm(self->sched);
    self->now = alarm < limit ? alarm : limit;
    const hr_heap_node *answer = hr_heap_top(&self->store.ends);
    if (answer && answer->key <= self->now && !(next && next->key < answer->key)) {
        self->now = answer->key;
        hr_sim_store_step(&self->store, self->now);
    } else if (next && next->key <= self->now) {
        self->now = next->key;
        end_step(self, HR_OWNER(next, actor, ends));
    }
    pump(self);
}

static void run_to(simulation *self, double time) {
    while (self->now < time)
        advance(self, time);
}

static void next_batch(simulation *self) {
    run_to(self, self->trainer->free_at);
    hr_group *group = NULL;
    while (!(group = hr_sched_deliver(self->sched, self->now))) {
        pump(self);
        advance(self, INFINITY);
    }
    hr_sim_receive_batch(self->trainer, self->now);
    free_group(group);
    supply(self);
    pump(self);
}

static void run_epoch(simulation *self) {
    size_t *order = self->next_order;
    self->next_order = self->order;
    self->order = order;
    hr_sim_shuffle(self->trainer, self->next_order);
    run_to(self, self->trainer->free_at);
    hr_sched_begin_epoch(self->sched);
    self->lead =
        self->scenario->policy == HR_POLICY_HEADRACE ? hr_sched_guesses_begun(self->sched) : 0;
    self->drawn = self->guessed = 0;
    supply(self);
    pump(self);
    for (size_t batch = 0; batch < self->trainer->batches && !self->short_of_memory; batch++)
        next_batch(self);
}

static void run(simulation *self) {
    for (size_t index = 0; index <= self->scenario->workers + self->scenario->remote; index++) {
        self->actors[index].worker.role = !index                             ? HR_ROLE_THREAD
                                          : index <= self->scenario->workers ? HR_ROLE_PROCESS
                                                                             : HR_ROLE_REMOTE;
        hr_sched_enlist(self->sched, &self->actors[index].worker);
    }
    hr_sim_shuffle(self->trainer, self->next_order);
    for (; self->trainer->epoch < self->scenario->epochs && !self->short_of_memory;
         hr_sim_end_epoch(self->trainer))
        run_epoch(self);
    hr_sched_abandon(self->sched);
    for (pump(self); self->running.count;)
        advance(self, INFINITY);
}

bool hr_sim_headrace(hr_sim_trainer *trainer, size_t *order) {
    const hr_scenario *scenario = trainer->scenario;
    size_t *other_order = calloc(scenario->keys, sizeof *order);
    simulation self = {
        .trainer = trainer, .scenario = scenario, .order = order, .next_order = other_order};
    hr_sched_settings settings = {
        .order = scenario->policy == HR_POLICY_HEADRACE ? HR_ORDER_SAMPLES : HR_ORDER_STRICT,
        .workers = scenario->workers,
        .max_delay = MAX_DELAY,
        .memory_budget = UINT64_MAX / 2,
        .window = 2 * (scenario->workers + scenario->remote),
        .remote = scenario->remote,
        .deepen = true,
    };
    hr_costs_init(&self.costs, scenario->keys);
    self.sched = hr_sched_create(&settings, &self.costs);
    self.actors = calloc(scenario->workers + scenario->remote + 1, sizeof *self.actors);
    bool able = other_order && self.sched && self.actors &&
                hr_sim_store_open(&self.store, scenario, self.sched) &&
                hr_heap_reserve(&self.running, scenario->workers + scenario->remote + 1);
    if (able)
        run(&self);
    trainer->result->requests = self.store.started;
    hr_sim_store_close(&self.store);
    hr_heap_free(&self.running);
    hr_sched_destroy(self.sched);
    hr_costs_free(&self.costs);
    free(self.actors);
    free(other_order);
    return able && !self.short_of_memory;
}
