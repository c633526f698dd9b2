#pragma once

#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

namespace streamprof {

// The zeroed buffers that CUPTI writes activity records into, and which of them it still holds.
//
// They are mapped, not allocated, so a buffer that holds three records costs one page. That matters behind a long
// kernel, where every flush leaves CUPTI holding one more.
class BufferPool {
 public:
  static constexpr size_t kBytes = 1 << 20;

  uint8_t* lend() noexcept;
  void take_back(uint8_t* buffer, size_t written) noexcept;

  // CUPTI writes a record when work is submitted and returns its buffer once the work has finished. So when all the
  // buffers lent before a mark are back, all the work submitted before it has been delivered.
  uint64_t mark();
  bool all_back(uint64_t mark);

  // Held across fork(), so that a child never inherits it locked.
  std::mutex& mutex() { return mutex_; }

 private:
  static constexpr size_t kSpares = 8;

  std::mutex mutex_;
  uint64_t loans_ = 0;
  std::vector<std::pair<uint64_t, uint8_t*>> lent_;  // Oldest first.
  std::vector<uint8_t*> spare_;
};

BufferPool& buffers();

}  // namespace streamprof
