#pragma once

#include <atomic>
#include <deque>
#include <optional>

#include "channel.h"
#include "settings.h"

namespace streamprof {

// One spell of tracing, from turning CUPTI on to the last message.
class Capture {
 public:
  explicit Capture(int socket) : channel_(socket) {}

  // Turns tracing on, or throws and leaves it off.
  void start(const Settings& settings);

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
  struct Flush {
    uint64_t ticket;
    uint64_t mark;
  };

  void obey(const std::string& command);
  void collect();
  void answer_flushes();
  void await_submitted_work();
  void finish();

  Channel channel_;
  Settings settings_;
  std::deque<Flush> flushes_;
  std::optional<Steady::time_point> stop_by_;
  std::atomic<bool> exiting_{false};
  bool devices_described_ = false;
  int64_t collected_ns_ = 0;
};

}  // namespace streamprof
