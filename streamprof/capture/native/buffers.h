#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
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
  // One that is not on loan is left alone: it may be that of the tool which had CUPTI before us.
  void take_back(uint8_t* buffer, size_t written) noexcept;

  // Stops waiting for those on loan, which may have gone to another tool. They are never freed.
  void write_off();

  // CUPTI writes a record when work is submitted and returns its buffer once the work has finished. So when all the
  // buffers lent before a mark are back, all the work submitted before it has been delivered.
  uint64_t mark();
  bool all_back(uint64_t mark);
  std::optional<uint64_t> oldest_loan();

  // The memory that records take up in those on loan, or down to half of it.
  size_t held_bytes();

  // Calls `look` on each buffer that CUPTI holds, oldest first. None is reused meanwhile. The lock is not held, so
  // that `look` may call CUPTI, whose threads wait for that lock while holding their own.
  void for_each_lent(const std::function<void(uint8_t*)>& look);

  // Held across fork(), so that a child never inherits it locked.
  std::mutex& mutex() { return mutex_; }

 private:
  static constexpr size_t kSpares = 8;

  void recycle(uint8_t* buffer, size_t written) noexcept;

  std::mutex mutex_;
  uint64_t loans_ = 0;
  std::vector<std::pair<uint64_t, uint8_t*>> lent_;  // Oldest first.
  std::vector<uint8_t*> spare_;
  uint64_t looked_before_ = 0;  // Earlier loans are being looked into.
  std::vector<std::pair<uint8_t*, size_t>> back_while_looking_;
};

BufferPool& buffers();

}  // namespace streamprof
