#include "rivals.h"

#include <dlfcn.h>

#include <atomic>

#include "cupti_api.h"
#include "locate.h"

namespace streamprof::rivals {
namespace {

struct Tool {
  const char *library, *name, *advice;
};

// The likeliest first: PyTorch's library is loaded whether or not its profiler is used.
constexpr Tool kTools[] = {
    {"libproton", "Proton", "Finalize its session first."},
    {"libtorch_cpu", "torch.profiler",
     "It keeps CUPTI even after it stops, unless the program is started with TEARDOWN_CUPTI=1."},
    {"xla_cuda_plugin", "jax.profiler", "Stop its trace first."},
};

// CUPTI gives no sign of having refused another tool, so PyTorch is asked: torch::profiler::impl::profilerType().
constexpr char kPytorch[] = "libtorch_cpu.so";
constexpr char kProfilerType[] = "_ZN5torch8profiler4impl12profilerTypeEv";
constexpr int kKineto = 2;

std::atomic<int (*)()> pytorchs_profiler_type{nullptr};
std::atomic<bool> ever_refused{false};
std::atomic<bool> newly_refused{false};

const Tool* likeliest() {
  for (const Tool& tool : kTools) {
    if (is_mapped(tool.library)) return &tool;
  }
  return nullptr;
}

// From 13.0, a refusal says who holds CUPTI.
std::string holders_own_name() {
  auto subscribe = reinterpret_cast<decltype(&cuptiSubscribe_v2)>(dlsym(cupti().handle, "cuptiSubscribe_v2"));
  if (!subscribe) return "";
  char name[CUPTI_OLD_SUBSCRIBER_NAME_MIN_LEN + 1] = "";
  CUpti_SubscriberParams params{CUpti_SubscriberParams_STRUCT_SIZE, "streamprof", name, sizeof name - 1};
  CUpti_SubscriberHandle handle;
  auto ignore = [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {};
  if (subscribe(&handle, ignore, nullptr, &params) == CUPTI_SUCCESS) cupti().Unsubscribe(handle);
  return name;
}

}  // namespace

std::string describe_holder() {
  std::string who = holders_own_name();
  // A client of the library goes by "CUPTI", perhaps with more. Any other name is that of a tool that ran the program.
  const Tool* tool = who.empty() || who.rfind("CUPTI", 0) == 0 ? likeliest() : nullptr;
  if (tool) who += (who.empty() ? "probably " : ", probably ") + std::string(tool->name);
  if (who.empty()) who = "such as Nsight or cuda-gdb";
  return "another profiler or debugger (" + who + ") holds CUPTI in this process. " +
         (tool ? tool->advice : "Run the program without it.");
}

void find_pytorch() {
  if (pytorchs_profiler_type || !is_mapped(kPytorch)) return;
  // The handle is kept, so the function stays.
  void* library = dlopen(kPytorch, RTLD_LAZY | RTLD_NOLOAD);
  if (library) pytorchs_profiler_type = reinterpret_cast<int (*)()>(dlsym(library, kProfilerType));
}

void look_on_this_thread() noexcept {
  const auto profiler_type = pytorchs_profiler_type.load();
  if (profiler_type && profiler_type() == kKineto) ever_refused = newly_refused = true;
}

bool any_refused() { return ever_refused; }

std::string take_news() {
  if (!newly_refused.exchange(false)) return "";
  return "torch.profiler was started while streamprof holds CUPTI, and so sees no kernels for the rest of this "
         "process. Pause streamprof before that profiler first starts, or run the job with --paused.";
}

}  // namespace streamprof::rivals
