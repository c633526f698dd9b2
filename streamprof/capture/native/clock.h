#pragma once

#include <time.h>

#include <chrono>
#include <cstdint>

namespace streamprof {

// For deadlines, which must not move when someone sets the time.
using Steady = std::chrono::steady_clock;
using Millis = std::chrono::milliseconds;

// Adds the time for which it lives to a total.
class Stopwatch {
 public:
  explicit Stopwatch(std::chrono::nanoseconds& total) : total_(total) {}
  ~Stopwatch() { total_ += Steady::now() - start_; }

 private:
  std::chrono::nanoseconds& total_;
  const Steady::time_point start_ = Steady::now();
};

// Nanoseconds since the Unix epoch, on the clock that CUPTI stamps its own records with.
inline int64_t now_ns() {
  timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec;
}

}  // namespace streamprof
