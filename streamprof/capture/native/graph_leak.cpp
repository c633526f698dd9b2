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
bool known_to_have_begun = false, told = false;

bool is_started_by(const Call& call) {
  return call.instantiates && 130'000 <= cupti().version && cupti().version < 130'400;
}

bool has_begun() {
  if (leak_plug::take_sighting()) begun = true;
  return begun;
}

}  // namespace

bool depends_on(const Call& call) {
  return is_started_by(call) || (call.names_kernel && leak_plug::is_fitted() && has_begun());
}

bool has_just_begun() { return has_begun() && !std::exchange(known_to_have_begun, true); }

void on_call(const Call& call) noexcept {
  if (is_started_by(call)) begun = true;
}

void on_eager_kernel() noexcept {
  if (begun && !leak_plug::is_fitted()) launches.fetch_add(1, std::memory_order_relaxed);
}

void on_finalized() {
  leak_plug::take_sighting();
  begun = known_to_have_begun = false;
  launches = 0;
}

std::string take_news(bool tracing) {
  if (!has_begun() || (tracing && launches < kLaunchesWorthTelling) || std::exchange(told, true)) return "";
  const std::string when = leak_plug::is_fitted() ? "streamprof prevents that while tracing, but it" : "That";
  return "CUPTI 13.0 to 13.3 leaks 32 bytes of the program's memory for each kernel launched outside a graph, by a "
         "thread that it has seen build a graph, as it has here. " +
         when +
         " goes on while tracing is off, unless CUPTI is detached. To avoid it, start tracing after the graphs are "
         "built (--paused), or use CUPTI 13.4 or later.";
}

}  // namespace streamprof::graph_leak
