#include "graph_leak.h"

#include <atomic>
#include <utility>

#include "cupti_api.h"
#include "leak_plug.h"

namespace streamprof::graph_leak {
namespace {

constexpr uint64_t kLaunchesWorthTelling = 1'000'000;

std::atomic<bool> begun{false};
std::atomic<uint64_t> launches{0};
bool told = false;

}  // namespace

bool depends_on(const Call& call) {
  return call.instantiates && 130'000 <= cupti().version && cupti().version < 130'400;
}

void on_call(const Call& call) noexcept {
  if (depends_on(call)) begun = true;
}

void on_eager_kernel() noexcept {
  if (begun && !leak_plug::holds()) launches.fetch_add(1, std::memory_order_relaxed);
}

void on_finalized() {
  begun = false;
  launches = 0;
}

std::string take_news(bool tracing) {
  const bool leaks = begun && !leak_plug::holds();
  if (!leaks || (tracing && launches < kLaunchesWorthTelling) || std::exchange(told, true)) return "";
  return "CUPTI 13.0 to 13.3 leaks 32 bytes of the program's memory for each kernel launched outside a graph, by a "
         "thread that it has seen build a graph, as it has here. streamprof cannot prevent that with this build of "
         "CUPTI and this driver, and it goes on while tracing is off, unless CUPTI is detached. To avoid it, start "
         "tracing after the graphs are built (--paused), or use CUPTI 13.4 or later.";
}

}  // namespace streamprof::graph_leak
