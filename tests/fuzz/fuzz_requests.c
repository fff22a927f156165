/* What a running daemon reads from a job. */
#include "loader/daemon/state.h"
#include "tests/c/served.h"
#include "tests/fuzz/peer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static served service;
    static peer job;
    if (!service.daemon) {
        insist((stderr = fopen("/dev/null", "we"))); /* for the daemon's log alone */
        insist(!start_serving(&service, &(hr_daemon_settings){.memory_budget = 1 << 20}));
    }
    peer_init(&job, data, size);
    job.transport.is_local = size % 2;
    hr_admit(service.daemon, &job.transport);
    while (sem_wait(&job.gone))
        continue;
    insist(hr_daemon_wait(service.daemon, 0, &(hr_draw_request){0}, &(hr_error){0}) == HR_AGAIN);
    pthread_mutex_lock(&service.daemon->lock);
    insist(!service.daemon->jobs);
    pthread_mutex_unlock(&service.daemon->lock);
    return 0;
}
