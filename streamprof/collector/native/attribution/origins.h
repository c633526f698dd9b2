#pragma once

#include <atomic>
#include <vector>

#include "attribution/backward_caller.h"
#include "attribution/origin.h"
#include "attribution/threads.h"
#include "common/brief_lock.h"
#include "common/settings.h"

namespace streamprof {

// Works out where each CUDA call comes from: its Python stack, and its PyTorch operator and stage.
class OriginTracker {
 public:
  OriginTracker();

  // These are for the thread that runs the capture.
  void configure(const Settings& settings);
  void disable();
  void poll() { pytorch_.poll(); }

  // Returns the origin of the call that the calling thread is making. `kernel` is null unless it launches one.
  Origin of_current_call(const Thread& thread, const Call& call, const char* kernel);

  // The same for a call that is not CUDA's. `what` is any value that identifies the function.
  Origin of_current_call(const Thread& thread, const void* what);

  // Returns an origin from earlier, without the parts that have since been switched off.
  Origin without_unwanted_parts(const Origin& origin) const;

  // CUPTI reports allocations and waits later, by correlation id. These two keep the origins of the latest such calls.
  void remember(uint32_t correlation_id, const Origin& origin);
  Origin recall(uint32_t correlation_id);

 private:
  struct Remembered {
    uint32_t correlation_id = 0;
    Origin origin;
  };
  static constexpr size_t kRemembered = 1 << 15;

  // Returns `read(tracker, python)`, or 0 if stacks are off or cannot be read in this process.
  template <class Read>
  static StackId if_reading_stacks(Read read) noexcept;

  std::atomic<bool> reads_stacks_{false}, finds_operators_{false};
  PyTorch pytorch_;
  BackwardCaller backward_caller_;

  BriefLock remembered_mutex_;
  std::vector<Remembered> remembered_;  // Indexed by the low bits of the correlation id.
};

}  // namespace streamprof
