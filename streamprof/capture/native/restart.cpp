// How a capture ends the leak of graph_leak.h: it detaches as a budget does, and attaches again at once.
//
// That leaves a short pause in the trace. Holding the program's threads across it would not, but on 13.0 and 13.1 a
// thread crashes if it returns from a callback of the old CUPTI into the new.
#include <algorithm>
#include <utility>

#include "callbacks.h"
#include "capture.h"
#include "graph_leak.h"
#include "queue.h"

namespace streamprof {
namespace {

constexpr Millis kWorkPatience{2'000};
// Each attempt holds the job up, so one that fails lengthens the wait for the next, up to this many times the first.
constexpr unsigned kLongestWait = 16;

std::string about_leak(const std::string& news) {
  return "CUPTI 13.0 to 13.3 leaks 32 bytes of the program's memory for each kernel launched outside a graph, once it "
         "has seen a graph built. " + news + ". To avoid this, upgrade nvidia-cuda-cupti to 13.4 or later.";
}

}  // namespace

void Capture::tend_leak() {
  if (settings_.restart_after == 0 || graph_leak::launches() < settings_.restart_after) return;
  if (graph_leak::steady_launches() >= settings_.restart_after / 4 * std::min(failed_restarts_ + 1, kLongestWait)) {
    restart_obstacle_ = restart_cupti();
    failed_restarts_ = restart_obstacle_.empty() ? 0 : failed_restarts_ + 1;
    graph_leak::unsettle();
  }
  if (graph_leak::launches() >= 2 * settings_.restart_after && !std::exchange(told_of_leak_, true)) {
    const char* otherwise = "the job keeps building graphs, or launching from new threads";
    tell(about_leak("It could not be restarted to end that: " + (failed_restarts_ ? restart_obstacle_ : otherwise)));
  }
}

void Capture::tell_of_leak_while_off() {
  static bool told = false;
  if (!graph_leak::is_certain() || exiting_ || std::exchange(told, true)) return;
  tell(about_leak("That goes on while tracing is off, unless it is detached"));
}

// Returns why it could not.
std::string Capture::restart_cupti() {
  if (graph_leak::has_conditional_nodes()) return "it would then miscount the job's conditional graph nodes";
  if (!settings_.watches_launches()) return "with ranges and pending off, the threads that launch are unknown";
  const int64_t began_ns = now_ns();
  auto deadline = Steady::now() + kWorkPatience;
  std::optional<Gate> gate;
  std::string obstacle = bring_to_rest(gate, deadline, false);
  if (obstacle.empty()) {
    obstacle = turn_off(gate, true, deadline);
    if (obstacle.empty()) tell(about_leak("Tracing paused for a moment to restart it, which ends that"));
    if (!stop_by_ && !exiting_ && !settings_.paused) resume();
  } else if (gate) {
    gate.reset();
    callbacks::hear_unwatched_calls(false);
    const int64_t ended_ns = now_ns();
    queues().host.push(began_ns, ended_ns, [&](Frame& frame) {
      return OverheadRecord{frame.text("restart_attempt"), began_ns, ended_ns, -1, -1};
    });
  }
  return obstacle;
}

}  // namespace streamprof
