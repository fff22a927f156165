#include "loader/device/pinned.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "loader/device/machine.h"

#define MOST_NODES 1024

/* Each of the three is only a wish. */
static void *map_near(size_t size, int node, bool *refused) {
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    (void)madvise(data, size, MADV_HUGEPAGE);
    (void)madvise(data, size, MADV_DONTFORK); /* or a fork would copy each pinned page */
    if (node >= 0 && node < MOST_NODES) {
        uint64_t nodes[MOST_NODES / 64] = {0};
        nodes[node / 64] = (uint64_t)1 << node % 64;
        *refused = syscall(SYS_mbind, data, size, MPOL_PREFERRED, nodes, MOST_NODES + 1UL, 0) != 0;
    }
    return data;
}

hr_pinned hr_pinned_take(const hr_cuda *cuda, size_t size, hr_pinning way, int node) {
    bool refused = false;
    void *own = hr_memory_fits(size) ? map_near(size, node, &refused) : NULL;
    if (!own || (way == HR_PINNING_REGISTERED && !cuda->cudaHostRegister(own, size, 0)))
        return (hr_pinned){own, size, way, refused};
    void *given = NULL;
    bool allocated = way <= HR_PINNING_ALLOCATED && !cuda->cudaHostAlloc(&given, size, 0);
    (void)cuda->cudaGetLastError(); /* or a refusal would resurface in someone else's call */
    if (!allocated)
        return (hr_pinned){own, size, HR_PINNING_NONE, refused};
    munmap(own, size);
    return (hr_pinned){given, size, HR_PINNING_ALLOCATED, false};
}

void hr_pinned_free(const hr_cuda *cuda, hr_pinned memory) {
    if (memory.data && memory.way == HR_PINNING_REGISTERED)
        (void)cuda->cudaHostUnregister(memory.data);
    if (memory.data && memory.way == HR_PINNING_ALLOCATED)
        (void)cuda->cudaFreeHost(memory.data);
    else if (memory.data)
        munmap(memory.data, memory.size);
}
