#include "driver_stack.h"

#include <dlfcn.h>
#include <unwind.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "driver.h"
#include "loaded_library.h"

namespace streamprof::driver_stack {
namespace {

// Under driver 580, routes are up to 19 frames long, and a job takes about ten.
constexpr size_t kMostFrames = 40, kMostRoutes = 128;

// The stack is read in words, from the frame of `current_call` outwards.
using Stack = const uintptr_t*;

struct Route {
  struct Step {
    ptrdiff_t place;
    uintptr_t returns_to;
  };

  Step steps[kMostFrames];
  size_t length;
  const Call* call;

  // Each address that matches fixes the size of the next frame, so only return addresses are read. Were a frame's size
  // to vary, a false match would still need every later address to be in its place.
  __attribute__((no_sanitize("address"))) bool matches(Stack stack) const {
    for (size_t i = 0; i < length; ++i) {
      if (stack[steps[i].place] != steps[i].returns_to) return false;
    }
    return true;
  }
};

struct Known {
  Route route;
  std::atomic<bool> ready;
};
Known known[kMostRoutes];
std::atomic<size_t> claimed{0};

// Looked up beforehand, since dladdr would take the dynamic linker's lock inside the driver's.
auto& calls_by_address = *new std::unordered_map<uintptr_t, const Call*>;
uintptr_t driver_begin, driver_end;

struct Walk {
  Stack stack;
  Route route{};
  bool reached_driver = false;
};

_Unwind_Reason_Code visit_frame(_Unwind_Context* frame, void* argument) {
  auto& [stack, route, reached_driver] = *static_cast<Walk*>(argument);
  const uintptr_t address = _Unwind_GetIP(frame);
  const ptrdiff_t place = reinterpret_cast<Stack>(_Unwind_GetCFA(frame)) - 1 - stack;
  if (place < 0) return _URC_NO_REASON;

  // The program's own frames are never unwound.
  const bool in_driver = driver_begin <= address && address < driver_end;
  if (std::exchange(reached_driver, in_driver) && !in_driver) return _URC_END_OF_STACK;
  route.steps[route.length++] = {place, address};
  const auto found = calls_by_address.find(_Unwind_GetRegionStart(frame));
  if (found != calls_by_address.end()) route.call = found->second;
  return route.call || route.length == kMostFrames ? _URC_END_OF_STACK : _URC_NO_REASON;
}

void remember(const Route& route) {
  const size_t index = claimed.fetch_add(1, std::memory_order_relaxed);
  if (index >= kMostRoutes) return;
  known[index].route = route;
  known[index].ready.store(true, std::memory_order_release);
}

}  // namespace

void prepare() {
  const LoadedLibrary library(driver());
  driver_begin = library.base();
  driver_end = library.end();
  for (const Call& call : calls(CUPTI_CB_DOMAIN_DRIVER_API)) {
    if (void* function = dlsym(driver(), call.symbol.c_str())) {
      calls_by_address[reinterpret_cast<uintptr_t>(function)] = &call;
    }
  }
}

const Call* current_call() noexcept {
  const auto stack = static_cast<Stack>(__builtin_frame_address(0));
  for (size_t i = 0, count = std::min(claimed.load(std::memory_order_relaxed), kMostRoutes); i < count; ++i) {
    if (known[i].ready.load(std::memory_order_acquire) && known[i].route.matches(stack)) return known[i].route.call;
  }
  Walk walk{stack};
  _Unwind_Backtrace(visit_frame, &walk);
  remember(walk.route);
  return walk.route.call;
}

}  // namespace streamprof::driver_stack
