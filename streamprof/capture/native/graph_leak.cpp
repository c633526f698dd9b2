#include "graph_leak.h"

#include <atomic>

#include "cupti_api.h"

namespace streamprof::graph_leak {
namespace {

constexpr uint64_t kLaunchesWorthTelling = 1'000'000;

std::atomic<bool> begun{false}, told{false};
std::atomic<uint64_t> launches{0};

}  // namespace

bool is_started_by(const Call& call) {
  return call.instantiates && 130'000 <= cupti().version && cupti().version < 130'400;
}

void on_call(const Call& call) noexcept {
  if (is_started_by(call)) begun = true;
}

void on_eager_kernel() noexcept {
  if (begun) launches.fetch_add(1, std::memory_order_relaxed);
}

void on_finalized() {
  begun = false;
  launches = 0;
}

std::string take_news(bool tracing) {
  if (!begun || (tracing && launches < kLaunchesWorthTelling) || told.exchange(true)) return "";
  return "CUPTI 13.0 to 13.3 leaks 32 bytes of the program's memory for each kernel launched outside a graph, once it "
         "has seen a graph built, as it has here. That goes on while tracing is off, unless it is detached. To avoid "
         "it, start tracing after the graphs are built (--paused), or use CUPTI 13.4 or later.";
}

}  // namespace streamprof::graph_leak
