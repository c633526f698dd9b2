#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "attribution/threads.h"
#include "collectives/group.h"
#include "cupti/cupti_clock.h"

namespace streamprof {

// GPU work that has ended, as far as collectives need to know it.
struct EndedWork {
  uint32_t correlation_id, graph_id;
  uint64_t node_id;
  Span span;
  int32_t device;
  int64_t stream;
};

// Follows each of NCCL's operations from its call to the end of its kernels. It then sends a Collective record.
class CollectiveTracker {
 public:
  // While it is not tracing, calls are only counted. Turning it off reports the unfinished ones as untimed.
  void set_tracing(bool on) noexcept;
  bool is_tracing() const { return is_tracing_.load(std::memory_order_relaxed); }

  // Whether the program uses NCCL. Until then, the calls about launches and work are not needed.
  bool is_in_use() const { return is_in_use_.load(std::memory_order_relaxed); }

  // These are for NCCL's ranges.
  void on_created(uint64_t id, const Membership& membership, bool has_several_ranks_here);
  void on_destroyed(uint64_t id);
  // Returns true once for a communicator whose rank is not known. Pass the search's result to `on_found`.
  bool should_search_for(uint64_t id);
  void on_found(uint64_t id, const Membership& membership);
  void on_call(Thread& thread, uint64_t id, CollectiveCall call);
  void begin_launching(Thread& thread);
  void end_launching(Thread& thread, bool runs);

  // These are for CUDA's calls, once their launch is in the index.
  void on_kernel_launch(Thread& thread, uint32_t correlation_id, const char* kernel);
  void on_other_launch(const Thread& thread);
  void on_replay(const Thread& thread, uint32_t correlation_id, const std::vector<CollectiveNode>& nodes);
  // Call when the thread's kernel launch has made a graph node. Returns the calls that the node runs, if any.
  std::shared_ptr<const CollectiveCalls> on_captured(Thread& thread);

  void on_kernel_ended(const EndedWork& work, const char* name);
  void on_graph_ended(const EndedWork& work);
  // Reports the groups whose launches are all before this position as untimed, since their records will not come.
  void finish_before(uint64_t position);

  // Call when calls may have run without being counted: those of some communicators, or of any.
  void lose_counts(const std::vector<CollectiveNode>& nodes);
  void lose_counts() noexcept;

  // Adds a record for each communicator that is due, or for all of them.
  void describe_communicators(Frame& frame, bool all);

  // Held across fork(), so that a child never inherits it locked.
  std::mutex& mutex() { return mutex_; }

 private:
  using Groups = std::map<uint64_t, CollectiveGroup>;

  // At this limit, the group that was called last is reported as untimed. The oldest matter most in a hang.
  static constexpr size_t kMaxUnfinishedCalls = 1 << 16;

  // Call the rest with the lock held.
  Groups::iterator add_group(const Thread& thread);
  void add_call(CollectiveGroup& group, CollectiveCall call);
  void add_replayed_call(CollectiveGroup& group, const CollectiveCall& captured);
  void add_kernel(Groups::iterator group, uint32_t correlation_id, uint64_t node_id);
  void take_back_calls(CollectiveGroup& group);
  void stop_awaiting(const Communicator& communicator);
  void finish_if_done(Groups::iterator group);
  Groups::iterator finish(Groups::iterator group) noexcept;

  std::atomic<bool> is_tracing_{false}, is_in_use_{false};

  std::mutex mutex_;  // Guards the members below.
  Communicators communicators_;
  Groups unfinished_;  // By serial number, which is in the order of their calls.
  uint64_t last_serial_ = 0;
  size_t unfinished_calls_ = 0;
  std::map<std::pair<uint32_t, uint64_t>, uint64_t> kernels_;  // The serial number of each unfinished kernel's group.
  // A non-blocking communicator launches on a new thread. These groups may be waiting for that.
  std::set<uint64_t> awaiting_launch_;
};

}  // namespace streamprof
