/* What the launcher of a training run tells of the ranks on this machine. */
#ifndef HR_LOADER_DEVICE_LAUNCHER_H
#define HR_LOADER_DEVICE_LAUNCHER_H

#include "sched/guest.h"

/* `root` is put before /dev. */
hr_launch hr_launch_read(const char *root);
/* For ranks that were started without WORLD_SIZE, as by torch.multiprocessing. */
void hr_launch_note_world(uint64_t ranks);
/* How many CPUs that process may run on, where 0 is this one; 0 if that is not known. */
uint64_t hr_cpus_of(int process);

#endif
