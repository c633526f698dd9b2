// How a capture turns tracing off, without losing finished work or disturbing the program's CUDA calls.
#include <algorithm>
#include <cstdio>
#include <ctime>
#include <thread>

#include "collector.h"
#include "lifecycle/capture.h"

namespace streamprof {
namespace {

// How long an exiting process waits for its queued GPU work.
constexpr Millis kWorkTimeoutAtExit{250};
// CUPTI may return a buffer after the flush that asked for it has returned. This is how long to wait for that.
constexpr Millis kDeliveryTimeout{250};
// A thread that has made no CUDA call for this long is considered idle.
constexpr Millis kIdleAfter{50};
// How long a budget traces before it first detaches.
constexpr Millis kTimeToWatchThreads{1'000};

bool is_exiting() { return collector().process.is_exiting(); }

// A launch that began before its kind of record was disabled still writes its records. This always sleeps at least
// once, to cover the launches for which no callback is enabled.
void wait_for_launches_in_progress() {
  const uint64_t position = collector().launches.next_position();
  const auto until = Steady::now() + kDeliveryTimeout;
  do {
    std::this_thread::sleep_for(kPollInterval);
  } while (collector().api_calls.first_unreturned_launch() < position && Steady::now() < until);
}

void forget_graphs() {
  collector().graph_nodes.clear();
  collector().executables.clear();
  collector().whole_graphs.forget();
}

// Why CUPTI must not be finalized in this process, or an empty string.
std::string reason_not_to_detach() {
  if (const char* reason = why_unsupported(Capability::Detach, cupti().version)) return reason;
  if (collector().whole_graphs.was_on()) return "this process has traced whole graphs";
  const bool shared = collector().other_tools.torch_profiler_was_refused() && !collector().library.is_private();
  return shared ? "another profiler may be using it" : "";
}

std::string describe_time(int64_t time_ns, int64_t started_ns) {
  const time_t seconds = time_ns / 1'000'000'000;
  tm utc;
  gmtime_r(&seconds, &utc);
  const long long elapsed_ms = (time_ns - started_ns) / 1'000'000;
  char text[96];
  std::snprintf(text, sizeof text, "%02d:%02d:%02d UTC, %lld.%03lld s after tracing began", utc.tm_hour, utc.tm_min,
                utc.tm_sec, elapsed_ms / 1000, elapsed_ms % 1000);
  return text;
}

}  // namespace

// Collects the records of the work that finishes by the deadline, and turns tracing off.
void Capture::stop_tracing(Steady::time_point deadline) {
  const bool pausing = !stop_deadline_;
  collector().state.move_to(TracingState::Stopping);
  if (settings_.budgeted && pausing) watch_threads();
  wait_for_submitted_work(deadline);

  std::optional<ClosedGate> gate;
  const bool wants_to_detach = settings_.detach && period_->cuda_initialized && !is_exiting();
  std::string obstacle = wants_to_detach ? prepare_to_detach(gate, deadline) : "";
  const bool detaching = wants_to_detach && obstacle.empty();
  if (!detaching) {
    gate.reset();
    if (!cupti().can(Capability::SwitchWhileBusy)) drain_with_gate_closed(gate.emplace(true), deadline);
  }
  {
    Stopwatch stopwatch(switching_);
    host_sampler_.reset();
    if (pausing) {
      collector().ranges.end_open_and_disable();
      send_status();
    }
    period_->kinds.disable_all();
  }
  if (!detaching) {
    gate.reset();
    wait_for_launches_in_progress();
  }
  // Other threads may have submitted more work in the meantime.
  wait_for_submitted_work(deadline);

  Stopwatch stopwatch(switching_);
  // The forced flush ends the collectives that are stuck, so the last word on communicators comes before it.
  if (collector().collectives.is_in_use()) collect(true);
  collector().activity.force_flush();
  BufferPool& buffers = collector().buffers;
  const auto delivered_by = Steady::now() + kDeliveryTimeout;
  while (buffers.held_bytes() && Steady::now() < delivered_by) std::this_thread::sleep_for(kPollInterval);
  if (buffers.held_bytes()) {
    notify(Notice{code::kRecordsNotReturned, "CUPTI kept records as tracing ended, so some are missing"});
  }
  collector().memory.send_before(INT64_MAX);
  collector().collectives.set_tracing(false);
  collect();

  if (detaching) obstacle = gate->seal().idle ? subscription_->detach() : "a thread began a CUDA call just then";
  gate.reset();
  if (detaching) collector().gate.wait_for_threads_to_leave();
  if (!obstacle.empty() && !is_exiting()) {
    const std::string outcome = settings_.paused_by_budget ? "the budget cannot be met. " : "";
    notify(Notice{code::kNotDetached, outcome + "CUPTI stays attached, and launches stay slower: " + obstacle});
  }
  release_cupti(detaching && obstacle.empty() ? TracingState::Detached : TracingState::Paused);
}

// Only the threads that have been seen to submit work are known to need holding, and a brief trace misses those that
// are blocked or between launches. So this goes on tracing until one period has lasted long enough to have seen them.
void Capture::watch_threads() {
  while (!has_watched_threads_ && !is_exiting() && channel_.connected()) {
    step(kPollInterval);
    has_watched_threads_ = Steady::now() - period_->began >= kTimeToWatchThreads;
  }
}

// On success, this returns an empty string, the gate is sealed, the GPU is idle and no thread is about to launch.
// Otherwise it returns the reason why CUPTI cannot be detached.
//
// If the user asked for this pause or stop, a thread that makes no call for a while is assumed to be idle. If the
// budget or a lost reader caused it, every thread that has ever submitted work must be waiting at the gate.
std::string Capture::prepare_to_detach(std::optional<ClosedGate>& gate, Steady::time_point& deadline) {
  if (std::string reason = reason_not_to_detach(); !reason.empty()) return reason;
  const bool by_user = !settings_.paused_by_budget && channel_.connected();
  gate.emplace(by_user);
  if (!subscription_->enable_all_api_callbacks()) return "it does not call back";
  for (auto idle_since = Steady::now(); !is_exiting(); gate->unseal(), step(kPollInterval)) {
    if (!wait_for_submitted_work(deadline)) break;
    const ClosedGate::Threads threads = gate->seal();
    const auto now = Steady::now();
    if (settings_.budgeted && collector().gate.has_seen_graph() && threads.waiting + threads.elsewhere > 1) {
      return "detaching can corrupt a program in which several threads launch work and graphs are used";
    }
    if (!threads.idle) idle_since = now;
    const bool idle_long_enough = now - idle_since >= kIdleAfter;
    if (by_user ? idle_long_enough : threads.idle && threads.waiting && !threads.elsewhere) {
      if (threads.waiting) switching_ += now - idle_since + kPollInterval;
      return "";
    }
    const bool out_of_time =
        now >= deadline || (!by_user && (channel_.connected() ? stop_deadline_.has_value() : !injected_));
    if (threads.idle && (out_of_time || (idle_long_enough && threads.waiting))) {
      if (threads.waiting) switching_ += now - idle_since;
      return "a thread that has submitted GPU work could not be held";
    }
    if (out_of_time) break;
  }
  return "GPU work or a CUDA call was still running";
}

// Waits until the GPU is idle or the deadline has passed, and leaves the gate sealed.
void Capture::drain_with_gate_closed(ClosedGate& gate, Steady::time_point& deadline) {
  subscription_->enable_all_api_callbacks();
  while (wait_for_submitted_work(deadline) && Steady::now() < deadline && !gate.seal().idle) {
    gate.unseal();
    std::this_thread::sleep_for(kPollInterval);
  }
  gate.seal_when_idle();
}

// Waits for CUPTI to return the buffers that it now holds, and returns false if the deadline comes first. A stop
// command or the process's exit brings the deadline forward. It never synchronizes the device, because that could break
// a graph capture in another thread.
bool Capture::wait_for_submitted_work(Steady::time_point& deadline) {
  const uint64_t mark = collector().buffers.mark();
  for (collector().activity.flush();; step(kPollInterval)) {
    if (stop_deadline_) deadline = std::min(deadline, *stop_deadline_);
    if (is_exiting()) deadline = std::min(deadline, Steady::now() + kWorkTimeoutAtExit);
    if (collector().buffers.all_returned(mark)) return true;
    if (Steady::now() >= deadline) return false;
    // Once the reader has gone, the only reason to wait is to detach, which restores the program's speed.
    if (!channel_.connected() && !(injected_ && settings_.detach)) return false;
  }
}

// If another tool has taken CUPTI over, this pauses tracing. The pause begins where the trace may be incomplete.
void Capture::check_for_takeover(Urgency urgency) {
  if (period_) period_->takeover_suspected = false;
  if (!collector().state.is(TracingState::Tracing)) return;
  if (!period_->cuda_initialized && urgency != Urgency::Routine) collect();
  const auto result = period_->takeover.check(*subscription_, period_->cuda_initialized, urgency);
  period_->takeover_suspected = result == TakeoverCheck::Result::Suspected;
  if (period_->takeover_suspected || result == TakeoverCheck::Result::None) return;

  const bool finalized = result == TakeoverCheck::Result::Finalized;
  const int64_t complete_until_ns = std::min(period_->takeover.last_verified_ns(), progress_.delivered_until_ns());
  const int64_t since_ns = std::max(complete_until_ns, started_ns_);
  collector().ranges.end_open_and_disable();
  collector().memory.send_before(INT64_MAX);
  // The enabled kinds of record now belong to the other tool, so they must not be disabled.
  period_.reset();
  collector().whole_graphs.abandon();
  if (finalized) subscription_->forget_handle();
  if (finalized) forget_graphs();
  release_cupti();
  collect();
  send_status(since_ns);
  notify(Notice{code::kCuptiTakenOver,
                std::string("another tool in the program ") + (finalized ? "finalized CUPTI" : "took CUPTI's records") +
                    ", as kernel benchmarks do. GPU work is not traced from " + describe_time(since_ns, started_ns_) +
                    ". Resume tracing once that tool has finished, or pause it beforehand."});
}

// Turns off whatever is on, without waiting for records. It may be called in any state.
// This is not left to destructors, because it can throw std::bad_alloc, which there would terminate the program.
void Capture::release_cupti(TracingState next) {
  host_sampler_.reset();
  collector().collectives.set_tracing(false);
  if (next == TracingState::Detached) forget_graphs();
  if (period_) period_->kinds.disable_all();
  period_.reset();
  if (subscription_) subscription_->unsubscribe();
  subscription_.reset();
  if (collector().state.is_subscribed()) collector().state.move_to(next);
  // These outlive the period because late callbacks use them. They are told that no more records will come.
  collector().ranges.enable(false);
  collector().buffers.abandon_held();
  collector().launches.remove_before(UINT64_MAX);
  collector().memory.forget_allocations();
}

}  // namespace streamprof
