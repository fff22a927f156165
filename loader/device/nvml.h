/* What NVIDIA's management library knows of each GPU. tests/gpu/prototypes.cc holds these
 * declarations against its header. */
#ifndef HR_LOADER_DEVICE_NVML_H
#define HR_LOADER_DEVICE_NVML_H

#include "loader/device/library.h"

#define HR_MOST_GPUS 64

typedef struct nvmlDevice_st *hr_nvml_device;

typedef struct hr_nvml_address {
    char short_bus_id[16];
    unsigned numbers[5];
    char bus_id[32];
} hr_nvml_address;

typedef struct hr_nvml_feature {
    unsigned code, licensed;
    char texts[2][128];
    unsigned enabled, expiry[4];
} hr_nvml_feature;

typedef struct hr_nvml_licence {
    int supported;
    unsigned count;
    hr_nvml_feature features[3];
} hr_nvml_licence;

/* clang-format off */
#define HR_NVML_FUNCTIONS(F) \
    F(int, nvmlInit_v2, (void)) \
    F(int, nvmlShutdown, (void)) \
    F(int, nvmlDeviceGetCount_v2, (unsigned *)) \
    F(int, nvmlDeviceGetHandleByIndex_v2, (unsigned, hr_nvml_device *)) \
    F(int, nvmlDeviceGetName, (hr_nvml_device, char *, unsigned)) \
    F(int, nvmlDeviceGetPciInfo_v3, (hr_nvml_device, hr_nvml_address *))
#define HR_NVML_NEWER_FUNCTIONS(F) \
    F(int, nvmlDeviceGetVirtualizationMode, (hr_nvml_device, int *)) \
    F(int, nvmlDeviceGetMigMode, (hr_nvml_device, unsigned *, unsigned *)) \
    F(int, nvmlDeviceGetGridLicensableFeatures_v4, (hr_nvml_device, hr_nvml_licence *))
/* clang-format on */

/* NVML's values. */
typedef enum hr_virtualisation {
    HR_GPU_BARE,
    HR_GPU_PASSED_THROUGH,
    HR_GPU_VIRTUAL,
    HR_GPU_VGPU_HOST,
    HR_GPU_VSGA_HOST
} hr_virtualisation;

/* What is not known is empty, or -1. */
typedef struct hr_gpu {
    char name[128], bus_id[33];
    int virtualisation; /* an hr_virtualisation */
    int licensed, partitioned;
} hr_gpu;

/* How many there are; -1 if there is no driver. `path` may be NULL for the driver's own. */
int hr_gpus_list(const char *path, hr_gpu gpus[HR_MOST_GPUS]);

#endif
