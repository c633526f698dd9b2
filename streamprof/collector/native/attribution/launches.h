#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "attribution/ranges.h"
#include "common/brief_lock.h"

namespace streamprof {

struct GraphContents;

// A call that submitted GPU work: when it began, on which thread, inside which ranges, and from which code.
struct Launch {
  int64_t time_ns = 0;  // 0 if the call was not seen.
  int32_t tid = -1;
  int32_t device = -1;
  std::shared_ptr<const Scope> scope;
  Origin origin;
  std::shared_ptr<const GraphContents> graph;  // Set if it launched a graph that is traced whole.
};

// Finds launches by correlation id, from their call until their work has been delivered. One graph launch gives many
// records, so an entry is not removed when it is found. It is removed once CUPTI holds no records from before it.
//
// Launches are numbered in the order in which they are added, and that number is a launch's position.
class LaunchIndex {
 public:
  void add(uint32_t correlation_id, Launch launch);
  Launch find(uint32_t correlation_id) noexcept;

  // Returns when the oldest launch was made, or INT64_MAX if there is none.
  int64_t oldest_time_ns();

  uint64_t next_position() const { return next_; }
  void remove_before(uint64_t position);

 private:
  // This is reached only if a long kernel delays the records of this many launches. The oldest then lose their ranges.
  static constexpr size_t kMaxLaunches = 1 << 20;
  static constexpr size_t kMaxUnindexed = 1 << 16;

  using Entries = std::vector<std::pair<uint32_t, Launch>>;

  // Call these two with `mutex_` held.
  void update_index() noexcept;
  void remove_oldest();

  // Launching threads only append to this list. Updating the hash map would cost each launch several cache misses.
  BriefLock unindexed_mutex_;
  std::atomic<uint64_t> next_{0};
  Entries unindexed_;

  alignas(64) std::mutex mutex_;
  Entries indexing_;  // Swapped with `unindexed_`, so that both keep their capacity.
  uint64_t indexed_ = 0;
  std::deque<uint32_t> order_;
  std::unordered_map<uint32_t, Launch> launches_;
};

}  // namespace streamprof
