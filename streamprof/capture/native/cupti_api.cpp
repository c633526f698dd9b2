#include "cupti_api.h"

#include <dlfcn.h>

#include <stdexcept>

#include "driver.h"
#include "locate.h"

namespace streamprof {
namespace {

constexpr uint32_t kOldestVersion = 22;      // CUDA 12.4
constexpr uint32_t kFirstUnknown = 140'000;  // CUDA 14

Cupti* const current = new Cupti;
bool loaded = false;

// Returns why the library will not do, or nothing. It stays loaded either way: unloading CUPTI is not safe.
std::string try_load(const std::string& path) {
  void* handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!handle) return dlerror();
  Cupti api;
  api.handle = handle;
#define LOOK_UP(name)                                                                \
  api.name = reinterpret_cast<decltype(api.name)>(dlsym(handle, "cupti" #name));     \
  if (!api.name) return path + " has no cupti" #name;
  CUPTI_FUNCTIONS(LOOK_UP)
#undef LOOK_UP
  if (api.GetVersion(&api.version) != CUPTI_SUCCESS || api.version < kOldestVersion || api.version >= kFirstUnknown) {
    return path + " has API version " + std::to_string(api.version) + ", and streamprof reads CUPTI 12.4 to 13.x";
  }
  Dl_info info;
  api.path = dladdr(reinterpret_cast<void*>(api.GetVersion), &info) ? info.dli_fname : path;
  *current = api;
  loaded = true;
  return "";
}

}  // namespace

void load_cupti(const std::vector<std::string>& package_dirs) {
  if (loaded) return;
  // The driver comes first, because some versions of CUPTI crash without one.
  int major = driver_major_version();
  if (auto own = mapped_cupti(); !own.empty()) {
    auto problem = try_load(own);
    if (loaded) return;
    throw std::runtime_error("the program's own CUPTI cannot be used: " + problem +
                             ". Use a build of the program for CUDA 12.4 to 13.x.");
  }
  if (const char* chosen = getenv("STREAMPROF_CUPTI"); chosen && *chosen) {
    auto problem = try_load(chosen);
    if (loaded) return;
    throw std::runtime_error("STREAMPROF_CUPTI names no usable CUPTI: " + problem + ". Correct it or unset it.");
  }
  std::string refused;
  for (const auto& path : cupti_candidates(package_dirs, major)) {
    auto problem = try_load(path);
    if (loaded) return;
    if (path[0] == '/') refused += " (" + problem + ")";
  }
  throw std::runtime_error("no usable CUPTI library was found" + refused + ". Install one with `pip install " +
                           (major >= 13 ? "nvidia-cuda-cupti" : "nvidia-cuda-cupti-cu12") +
                           "`, or set STREAMPROF_CUPTI to the path of libcupti.so.");
}

const Cupti& cupti() { return *current; }

std::string describe(CUptiResult result) {
  const char* name = nullptr;
  cupti().GetResultString(result, &name);
  return std::string(name ? name : "error") + " " + std::to_string(result);
}

void check(CUptiResult result, const char* doing) {
  if (result == CUPTI_SUCCESS) return;
  throw std::runtime_error(std::string("CUPTI failed to ") + doing + ": " + describe(result) + ", from " + cupti().path +
                           ". Check that nvidia-smi lists a GPU, and that the driver is new enough for this CUPTI.");
}

}  // namespace streamprof
