#include "loader/device/nvml.h"

#define NOT_SUPPORTED 3

typedef struct nvml {
    HR_NVML_FUNCTIONS(HR_DECLARE_FUNCTION)
    HR_NVML_NEWER_FUNCTIONS(HR_DECLARE_FUNCTION)
} nvml;

static int read_licence(const nvml *table, hr_nvml_device device) {
    hr_nvml_licence licence = {0};
    if (!table->nvmlDeviceGetGridLicensableFeatures_v4 ||
        table->nvmlDeviceGetGridLicensableFeatures_v4(device, &licence) || !licence.supported)
        return -1;
    int licensed = -1;
    for (unsigned index = 0; index < licence.count && index < 3; index++)
        if (licence.features[index].enabled && licensed < 1)
            licensed = licence.features[index].licensed != 0;
    return licensed;
}

static void describe(const nvml *table, unsigned index, hr_gpu *gpu) {
    *gpu = (hr_gpu){.virtualisation = -1, .licensed = -1, .partitioned = -1};
    hr_nvml_device device = NULL;
    if (table->nvmlDeviceGetHandleByIndex_v2(index, &device))
        return;
    if (table->nvmlDeviceGetName(device, gpu->name, sizeof gpu->name - 1))
        gpu->name[0] = '\0';
    hr_nvml_address address = {0};
    if (!table->nvmlDeviceGetPciInfo_v3(device, &address))
        memcpy(gpu->bus_id, address.bus_id, sizeof address.bus_id);
    int mode = 0;
    if (table->nvmlDeviceGetVirtualizationMode &&
        !table->nvmlDeviceGetVirtualizationMode(device, &mode))
        gpu->virtualisation = mode;
    unsigned modes[2] = {0};
    int code = table->nvmlDeviceGetMigMode
                   ? table->nvmlDeviceGetMigMode(device, &modes[0], &modes[1])
                   : NOT_SUPPORTED;
    if (!code || code == NOT_SUPPORTED)
        gpu->partitioned = !code && modes[0];
    gpu->licensed = read_licence(table, device);
}

int hr_gpus_list(const char *path, hr_gpu gpus[HR_MOST_GPUS]) {
    void *library = dlopen(path ? path : "libnvidia-ml.so.1", RTLD_NOW);
    if (!library)
        return -1;
    nvml functions;
    nvml *table = &functions;
    const char *missing = NULL;
    HR_NVML_FUNCTIONS(HR_FIND_FUNCTION)
    if (missing || table->nvmlInit_v2())
        return -1;
    HR_NVML_NEWER_FUNCTIONS(HR_FIND_FUNCTION)
    unsigned count = 0;
    bool counted = !table->nvmlDeviceGetCount_v2(&count);
    count = count < HR_MOST_GPUS ? count : HR_MOST_GPUS;
    for (unsigned index = 0; counted && index < count; index++)
        describe(table, index, &gpus[index]);
    (void)table->nvmlShutdown();
    return counted ? (int)count : -1;
}
