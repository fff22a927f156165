// Compiles only if what Headrace declares of CUDA, NVML and libtorch agrees with their headers.
#include <cstddef>
#include <type_traits>

#include <cuda_runtime_api.h>
#include <nvml.h>
#include <torch/csrc/stable/c/shim.h>

#include "loader/device/cuda.h"
#include "loader/device/libtorch.h"
#include "loader/device/nvml.h"

// Their types as ours: an enumeration is an int, and two structures have our names.
template <class T> struct ours { using type = std::conditional_t<std::is_enum_v<T>, int, T>; };
template <class T> struct ours<T *> { using type = typename ours<T>::type *; };
template <> struct ours<nvmlPciInfo_t> { using type = hr_nvml_address; };
template <> struct ours<nvmlGridLicensableFeatures_t> { using type = hr_nvml_licence; };
template <class R, class... A> struct ours<R(A...)> {
    using type = typename ours<R>::type(typename ours<A>::type...);
};

#define CHECK(result, name, parameters)                                                            \
    static_assert(std::is_same_v<ours<decltype(name)>::type, result parameters>, #name);
HR_CUDA_FUNCTIONS(CHECK)
HR_NVML_FUNCTIONS(CHECK)
HR_NVML_NEWER_FUNCTIONS(CHECK)
HR_TORCH_FUNCTIONS(CHECK)

static_assert(HR_CUDA_HOST_TO_DEVICE == cudaMemcpyHostToDevice);
static_assert(HR_CUDA_DEVICE_TO_DEVICE == cudaMemcpyDeviceToDevice);
static_assert(HR_CUDA_STREAM_NON_BLOCKING == cudaStreamNonBlocking);
static_assert(HR_CUDA_EVENT_BLOCKING_SYNC == cudaEventBlockingSync);
static_assert(HR_CUDA_EVENT_DISABLE_TIMING == cudaEventDisableTiming);
static_assert(HR_CUDA_CAPTURE_RELAXED == cudaStreamCaptureModeRelaxed);

static_assert(sizeof(hr_nvml_address) == sizeof(nvmlPciInfo_t));
static_assert(offsetof(hr_nvml_address, bus_id) == offsetof(nvmlPciInfo_t, busId));
static_assert(sizeof(hr_nvml_licence) == sizeof(nvmlGridLicensableFeatures_t));
static_assert(offsetof(hr_nvml_licence, count) ==
              offsetof(nvmlGridLicensableFeatures_t, licensableFeaturesCount));
static_assert(offsetof(hr_nvml_feature, licensed) ==
              offsetof(nvmlGridLicensableFeature_t, featureState));
static_assert(offsetof(hr_nvml_feature, enabled) ==
              offsetof(nvmlGridLicensableFeature_t, featureEnabled));
static_assert(NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH == 1 &&
              NVML_GPU_VIRTUALIZATION_MODE_VGPU == 2);
static_assert(NVML_ERROR_NOT_SUPPORTED == 3);
