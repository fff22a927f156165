/* A worker process's end of the protocol, for one thread. A function that talks to the loader
 * returns HR_END once the loader is gone. */
#ifndef HR_WORKERS_PORT_H
#define HR_WORKERS_PORT_H

#include "workers/mapping.h"
#include "workers/protocol.h"
#include "workers/record.h"
#include "workers/thread.h"

typedef struct hr_port {
    int socket, queue_clock;
    hr_mapping mapping;
    hr_message assignment;
    hr_assignment_sheet *sheet;
    hr_task *task; /* the one last claimed */
    hr_span space; /* what is left of the grant */
    hr_writer writer;
    hr_stamp assignment_started;
    double task_started;
    uint64_t samples;              /* for the user of the port to set, where batches are bound */
    double writing, writing_since; /* the latter is 0 except while it writes a result */
    hr_step_times step_times;      /* that are yet to be told to the loader */
    hr_step_times images;          /* likewise */
} hr_port;

/* Ends this process soon after the descriptor's far end closes or the parent dies, whatever it is
 * doing. The descriptor must stay open. */
hr_status hr_port_watch(int descriptor, hr_error *error);

/* Borrows the socket, and tells the loader that this worker is ready. hr_port_close is needed
 * even if this fails. */
hr_status hr_port_open(hr_port *port, int socket, hr_error *error);
void hr_port_close(hr_port *port);
hr_status hr_port_next_assignment(hr_port *port, hr_error *error);
/* The assignment's next task, or NULL if there is none or the loader has taken the rest back. */
const hr_task *hr_port_claim(hr_port *port);
hr_status hr_port_read(hr_port *port, hr_span span, hr_reader *reader, hr_error *error);

/* To write a result, fill this writer. If the result does not fit, call hr_port_grow and fill it
 * again. */
hr_writer *hr_port_writer(hr_port *port);
hr_status hr_port_grow(hr_port *port, hr_error *error);
/* Publishes the claimed task. In a SAMPLES assignment, the writer holds its value or its error. */
void hr_port_finish_task(hr_port *port, hr_result result);
/* In a COLLATE assignment, the writer holds the batch or its error. */
hr_status hr_port_finish_assignment(hr_port *port, hr_result result, hr_error *error);

#endif
