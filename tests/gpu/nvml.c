/* A stand-in for NVML. STAND_IN_GPUS describes each GPU by its PCI bus in hexadecimal, its
 * virtualisation mode, its licence and its MIG mode, as in "1a 2 1 0 1b 1 -1 -1". A call fails
 * where its number is negative. */
#include "loader/device/nvml.h"

#include <stdio.h>
#include <stdlib.h>

#define UNKNOWN_ERROR 999

#pragma GCC visibility push(default)
#define DECLARE(result, name, parameters) result name parameters;
HR_NVML_FUNCTIONS(DECLARE)
HR_NVML_NEWER_FUNCTIONS(DECLARE)
#pragma GCC visibility pop

static struct nvmlDevice_st { long bus, mode, licensed, mig; } devices[HR_MOST_GPUS];
static unsigned device_count;

int nvmlInit_v2(void) {
    char *text = getenv("STAND_IN_GPUS");
    for (device_count = 0; text && *text && device_count < HR_MOST_GPUS; device_count++) {
        hr_nvml_device device = &devices[device_count];
        device->bus = strtol(text, &text, 16);
        device->mode = strtol(text, &text, 10);
        device->licensed = strtol(text, &text, 10);
        device->mig = strtol(text, &text, 10);
    }
    return text ? 0 : UNKNOWN_ERROR;
}

int nvmlShutdown(void) {
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = device_count;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, hr_nvml_device *device) {
    *device = &devices[index];
    return devices[index].bus < 0 ? UNKNOWN_ERROR : 0;
}

int nvmlDeviceGetName(hr_nvml_device device, char *name, unsigned size) {
    return snprintf(name, size, "Stand-in %d", (int)(device - devices)) < 0;
}

int nvmlDeviceGetPciInfo_v3(hr_nvml_device device, hr_nvml_address *address) {
    return snprintf(address->bus_id, sizeof address->bus_id, "00000000:%02lX:00.0", device->bus) <
           0;
}

int nvmlDeviceGetVirtualizationMode(hr_nvml_device device, int *mode) {
    *mode = (int)device->mode;
    return device->mode < 0 ? UNKNOWN_ERROR : 0;
}

int nvmlDeviceGetMigMode(hr_nvml_device device, unsigned *current, unsigned *pending) {
    *current = *pending = (unsigned)device->mig;
    return device->mig < 0 ? UNKNOWN_ERROR : 0;
}

int nvmlDeviceGetGridLicensableFeatures_v4(hr_nvml_device device, hr_nvml_licence *licence) {
    *licence =
        (hr_nvml_licence){1, 2, {[1] = {.licensed = (unsigned)device->licensed, .enabled = 1}}};
    return device->licensed < 0 ? UNKNOWN_ERROR : 0;
}
