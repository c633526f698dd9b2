#include "cupti/driver.h"

#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <stdexcept>

namespace streamprof {
namespace {

// Formats a UUID as nvidia-smi does.
std::string format_uuid(const CUuuid& uuid, bool is_mig) {
  std::string text = is_mig ? "MIG" : "GPU";
  for (int i = 0; i < 16; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    char digits[3];
    std::snprintf(digits, sizeof digits, "%02x", static_cast<unsigned char>(uuid.bytes[i]));
    text += digits;
  }
  return text;
}

}  // namespace

template <class Function, class... Arguments>
bool Driver::call(const char* name, Arguments... arguments) {
  std::call_once(loaded_, [this] { handle_ = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL); });
  auto function = reinterpret_cast<Function*>(handle_ ? dlsym(handle_, name) : nullptr);
  return function && function(arguments...) == CUDA_SUCCESS;
}
#define SUCCEEDS(function, ...) call<decltype(function)>(#function, __VA_ARGS__)

int Driver::major_version() {
  int version = 0;
  if (!SUCCEEDS(cuDriverGetVersion, &version)) {
    throw std::runtime_error(
        "no NVIDIA driver was found (libcuda.so.1 did not load). Install the driver or, in a container, "
        "pass the GPU in (docker run --gpus all).");
  }
  return version / 1000;
}

int Driver::count_devices() {
  int count = 0;
  return SUCCEEDS(cuDeviceGetCount, &count) ? count : -1;
}

bool Driver::may_have_primary_context() {
  for (int ordinal = 0, count = count_devices(); ordinal < count; ++ordinal) {
    CUdevice device;
    unsigned flags;
    int is_active = 1;
    if (SUCCEEDS(cuDeviceGet, &device, ordinal)) SUCCEEDS(cuDevicePrimaryCtxGetState, device, &flags, &is_active);
    if (is_active) return true;
  }
  return false;
}

int Driver::initialize_cuda() {
  const int count = SUCCEEDS(cuInit, 0u) ? count_devices() : -1;
  if (count < 0) throw std::runtime_error("CUDA found no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.");
  return count;
}

bool Driver::describe_devices(Frame& frame) {
  // For a MIG instance, the first version of cuDeviceGetUuid gives the UUID of the whole GPU.
  auto is_mig_instance = [this](CUdevice device, const CUuuid& uuid, std::string_view name) {
    CUuuid whole;
    const bool differs = call<decltype(cuDeviceGetUuid_v2)>("cuDeviceGetUuid", &whole, device) &&
                         std::memcmp(&whole, &uuid, sizeof uuid) != 0;
    return differs || name.find(" MIG ") != name.npos;
  };
  const int count = count_devices();
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device;
    CUuuid uuid;
    char name[256] = "";
    if (SUCCEEDS(cuDeviceGet, &device, ordinal) && SUCCEEDS(cuDeviceGetUuid_v2, &uuid, device) &&
        SUCCEEDS(cuDeviceGetName, name, static_cast<int>(sizeof name), device)) {
      const std::string id = format_uuid(uuid, is_mig_instance(device, uuid, name));
      frame.add(DeviceRecord{ordinal, frame.text(id), frame.text(name)});
    }
  }
  return count >= 0;
}

}  // namespace streamprof
