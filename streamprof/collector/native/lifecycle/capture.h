#pragma once

#include <optional>
#include <vector>

#include "attribution/host_sampler.h"
#include "common/notice.h"
#include "common/settings.h"
#include "cupti/enabled_kinds.h"
#include "cupti/progress.h"
#include "cupti/subscription.h"
#include "lifecycle/gate.h"
#include "lifecycle/state.h"
#include "lifecycle/takeover.h"
#include "lifecycle/watchdog.h"
#include "transport/channel.h"
#include "transport/shared_counts.h"

namespace streamprof {

// How often the collector's thread polls while someone is waiting for it.
constexpr Millis kPollInterval{1};

// The state that lasts from a start or resume until the next pause or stop.
struct TracingPeriod {
  const Steady::time_point began = Steady::now();
  TakeoverCheck takeover;
  int64_t collected_ns = now_ns();  // When CUPTI was last asked how many records it had dropped.
  EnabledKinds kinds;
  bool cuda_initialized = false;
  bool has_seen_nccl = false;  // As of the last change of callbacks.
  bool takeover_suspected = false;  // See TakeoverCheck::Result::Suspected.
};

// One connection to a reader, from the first message to the last. Tracing may pause and resume many times within it.
// After `start` has returned, only the collector's thread uses it.
class Capture {
 public:
  explicit Capture(int socket);

  // Turns tracing on, unless the settings say to begin paused. If it throws, tracing is off.
  void start(const Settings& settings, bool inside_init);

  // The main loop of the collector's thread. It flushes CUPTI, sends records and handles commands until it is told to
  // stop, the process exits or the reader disconnects. Tracing is off when it returns.
  void run();

  // Turns tracing off at once, and discards the queued records.
  void abandon();

  // Tells the reader why there will be no events.
  void report_failure(const char* message);

  int socket() const { return channel_.descriptor(); }

 private:
  using Urgency = TakeoverCheck::Urgency;

  // Defined in capture.cpp.
  void step(Millis interval);
  void handle_command(const std::string& command);
  void apply_settings();
  void acknowledge(uint64_t ticket);
  void collect(bool all_communicators = false);
  void collect_cupti_status(bool has_gpu_records, bool periodic);
  void finish();
  void send_status(int64_t time_ns = now_ns());
  void notify(const MaybeNotice& notice);
  bool may_call_cupti() const;

  // Defined in start_tracing.cpp.
  void start_tracing(bool inside_init);
  void configure();
  void configure_host_sampler();

  // Defined in stop_tracing.cpp.
  void stop_tracing(Steady::time_point deadline);
  void watch_threads();
  std::string prepare_to_detach(std::optional<ClosedGate>& gate, Steady::time_point& deadline);
  void drain_with_gate_closed(ClosedGate& gate, Steady::time_point& deadline);
  bool wait_for_submitted_work(Steady::time_point& deadline);
  void check_for_takeover(Urgency urgency);
  void release_cupti(TracingState next = TracingState::Paused);

  Channel channel_;
  Settings settings_;
  Progress progress_;
  Watchdog watchdog_;
  SharedCounts counts_;
  // Both exist in the states Tracing and Stopping. `start_tracing` creates them, and `release_cupti` destroys them.
  std::optional<Subscription> subscription_;
  std::optional<TracingPeriod> period_;
  std::optional<HostSampler> host_sampler_;  // It may exist while those two do.
  bool cannot_sample_host_ = false;
  bool has_watched_threads_ = false;

  bool injected_ = false;  // If false, this is `profile()`, and the program may be waiting to start another capture.
  int64_t started_ns_ = 0;
  size_t flushes_waiting_ = 0;
  bool flush_just_requested_ = false;
  std::vector<uint64_t> apply_tickets_;              // One for each "apply" command that is not yet handled.
  std::optional<Steady::time_point> stop_deadline_;  // Set once the capture is ending.
  Steady::time_point next_periodic_check_, next_communicator_check_;
  std::string last_notice_;
  std::chrono::nanoseconds switching_{};  // Time spent on turning tracing on and off that is not yet reported.
};

}  // namespace streamprof
