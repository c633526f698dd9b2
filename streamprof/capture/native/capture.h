#pragma once

#include <atomic>
#include <optional>

#include "channel.h"
#include "progress.h"
#include "settings.h"

namespace streamprof {

// One spell of tracing, from turning CUPTI on to the last message.
class Capture {
 public:
  explicit Capture(int socket) : channel_(socket) {}

  // Turns tracing on, or throws and leaves it off.
  void start(const Settings& settings, bool inside_init);

  // The body of the collector's thread: flushes, sends and obeys commands until it is told to stop, the process
  // exits or the reader goes away. Tracing is off when it returns.
  void run();

  // Turns tracing off at once.
  void abandon();

  // Tells the reader why there will be no events.
  void report_failure(const char* message);

  // The one call that other threads may make.
  void notify_exit() { exiting_ = true; }

  int socket() const { return channel_.descriptor(); }

 private:
  void apply_settings();
  void step(Millis interval);
  void obey(const std::string& command);
  void acknowledge(uint64_t ticket);
  void collect();
  void await_submitted_work();
  void finish();

  Channel channel_;
  Settings settings_;
  Progress progress_;
  size_t flushes_waiting_ = 0;
  std::optional<Steady::time_point> stop_by_;
  std::optional<Steady::time_point> give_up_on_work_;
  Steady::time_point pending_due_;
  std::atomic<bool> exiting_{false};
  bool cuda_is_up_ = false;
  int64_t collected_ns_ = 0;
};

}  // namespace streamprof
