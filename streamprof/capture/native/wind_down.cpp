// How a capture turns tracing off, without losing finished work or getting in the way of the program's calls.
#include <algorithm>
#include <thread>

#include "activity.h"
#include "api_calls.h"
#include "buffers.h"
#include "callbacks.h"
#include "capture.h"
#include "cupti_api.h"
#include "graph_leak.h"
#include "launches.h"
#include "memory.h"

namespace streamprof {
namespace {

// How long an exiting process is kept waiting for its queued GPU work.
constexpr Millis kWorkPatienceAtExit{250};
// CUPTI may complete a buffer after the flush that asked for it has returned.
constexpr Millis kDeliveryPatience{250};

// How long a thread must have made no call, to be taken for idle.
constexpr Millis kIdleAfter{50};

// One that began while its kind was on still leaves its records. The first sleep is for those that are not watched.
void await_launches_in_progress() {
  const uint64_t place = launches().next();
  const auto until = Steady::now() + kDeliveryPatience;
  do {
    std::this_thread::sleep_for(kUrgentInterval);
  } while (api_calls::settled_launches() < place && Steady::now() < until);
}

}  // namespace

// Turns tracing off, after taking delivery of the work that finishes by the deadline.
void Capture::wind_down(Steady::time_point deadline) {
  const bool pausing = !stop_by_;
  tracing_ = Tracing::Ending;
  await_submitted_work(deadline);

  std::optional<Gate> gate;
  const bool wants_to_detach = settings_.detach && cuda_is_up_ && !exiting_;
  std::string obstacle = wants_to_detach ? bring_to_rest(gate, deadline) : "";
  const bool detaching = wants_to_detach && obstacle.empty();
  if (!detaching) {
    gate.reset();
    if (switches_unsafely()) drain_behind(gate.emplace(true), deadline);
  }
  {
    Stopwatch stopwatch(switching_);
    if (pausing) {
      ranges::cut_open();
      announce();
    }
    activity::disable();
  }
  if (!detaching) {
    gate.reset();
    await_launches_in_progress();
  }
  // Other threads may have submitted more in the meantime.
  await_submitted_work(deadline);

  Stopwatch stopwatch(switching_);
  activity::force_flush();
  const auto delivered_by = Steady::now() + kDeliveryPatience;
  while (buffers().held_bytes() && Steady::now() < delivered_by) std::this_thread::sleep_for(kUrgentInterval);
  if (buffers().held_bytes()) tell("CUPTI kept records as tracing ended, so some are missing");
  memory::release_before(INT64_MAX);
  collect();

  if (detaching) obstacle = gate->seal().still ? callbacks::detach() : "a thread began a CUDA call just then";
  gate.reset();
  if (detaching) Gate::await_departures();
  if (!obstacle.empty() && !exiting_) tell("CUPTI stays attached, and launches slower: " + obstacle);
  if (!exiting_) tell(graph_leak::take_news(false));
  let_go();
}

// Leaves the gate sealed, with the GPU idle and no thread about to launch. Or returns why it could not.
//
// At a moment that the user chose, a thread that stays away for a while is taken to be idle. At any other, every thread
// that has ever submitted work must be at the gate.
std::string Capture::bring_to_rest(std::optional<Gate>& gate, Steady::time_point& deadline) {
  if (std::string obstacle = callbacks::obstacle_to_detaching(); !obstacle.empty()) return obstacle;
  const bool chosen = !settings_.resting && channel_.connected();
  gate.emplace(chosen);
  if (!callbacks::hear_every_call()) return "it does not call back";
  for (auto still_since = Steady::now(); !exiting_; gate->unseal(), step(kUrgentInterval)) {
    if (!await_submitted_work(deadline)) break;
    const Gate::Census census = gate->seal();
    const auto now = Steady::now();
    if (!census.still) still_since = now;
    const bool settled = now - still_since >= kIdleAfter;
    if (chosen ? settled : census.still && census.waiting && !census.elsewhere) {
      if (census.waiting) switching_ += now - still_since + kUrgentInterval;
      return "";
    }
    const bool late = now >= deadline || (!chosen && (channel_.connected() ? stop_by_.has_value() : !injected_));
    if (census.still && (late || (settled && census.waiting))) {
      if (census.waiting) switching_ += now - still_since;
      return "a thread that has submitted GPU work could not be held";
    }
    if (late) break;
  }
  return "GPU work or a CUDA call was still running";
}

// Leaves the gate sealed, and the GPU idle if it is so by the deadline.
void Capture::drain_behind(Gate& gate, Steady::time_point& deadline) {
  callbacks::hear_every_call();
  while (await_submitted_work(deadline) && Steady::now() < deadline && !gate.seal().still) {
    gate.unseal();
    std::this_thread::sleep_for(kUrgentInterval);
  }
  gate.seal_once_still();
}

// It never synchronises: that could break a graph capture in another thread. False if the deadline came first.
bool Capture::await_submitted_work(Steady::time_point& deadline) {
  const uint64_t mark = buffers().mark();
  for (activity::flush();; step(kUrgentInterval)) {
    if (stop_by_) deadline = std::min(deadline, *stop_by_);
    if (exiting_) deadline = std::min(deadline, Steady::now() + kWorkPatienceAtExit);
    if (buffers().all_back(mark)) return true;
    if (Steady::now() >= deadline) return false;
    // With the reader gone, the only reason to wait is to detach, and so give the program its speed back.
    if (!channel_.connected() && !(injected_ && settings_.detach)) return false;
  }
}

void Capture::let_go() {
  tracing_ = Tracing::Off;
  activity::disable();
  callbacks::unsubscribe();
  ranges::enable(false);
  buffers().write_off();
  launches().retire_before(UINT64_MAX);
  memory::reset();
}

}  // namespace streamprof
