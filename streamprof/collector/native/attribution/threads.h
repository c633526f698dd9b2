// What the collector knows about each of the program's threads.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "attribution/origin.h"
#include "collectives/group.h"
#include "common/brief_lock.h"
#include "cupti/call_table.h"

namespace streamprof {

struct Scope;

// A CUDA call that a thread has entered and not yet left.
struct OpenCall {
  Call* call;
  uint32_t generation;  // `Call::generation` when it was entered.
  uint32_t correlation_id;
  int64_t start_ns;
  int32_t device;
  uint32_t context;
  bool reported;
  bool is_outermost;  // It is not the driver's part of a runtime call that is also open.
  uint64_t first_launch;  // A lower bound on the position of this call's launch in the launch index.
  std::shared_ptr<const Scope> scope;
  Origin origin;

  // True if its callback has been turned on or off since it was entered, so that it may have returned without one.
  bool is_stale() const { return generation != call->generation; }
};

// The ids of the ranges that a thread is inside. Guarded by the RangeTracker's mutex.
struct ThreadRanges {
  std::vector<int64_t> task;  // From streamprof.range. They change as asyncio switches tasks.
  int64_t external_id = -1;
  std::vector<std::pair<const void*, int64_t>> pushed;  // From nvtxRangePush, each with its NVTX domain.
  size_t pushed_past_limit = 0;
  std::vector<int64_t> started;  // From nvtxRangeStart, and from PyTorch's record_function.
  std::weak_ptr<const Scope> cached;
  uint64_t cached_version = 0;
};

struct Thread {
  int32_t tid = 0;
  bool is_helper = false;  // It works on another thread's behalf, as PyTorch's autograd threads do.
  bool is_ours = false;    // It is the collector's thread.
  uint32_t context = 0;    // The context that it last used.
  int32_t device = -1;     // That context's device.

  // Guards the next two. Only this thread changes them, so it may read them without the lock.
  BriefLock mutex;
  std::vector<OpenCall> calls;  // Outermost first.
  bool has_submitted = false;

  bool at_gate = false;  // Guarded by the gate's mutex.

  ThreadRanges ranges;
  ThreadCollectives collectives;
  uint64_t unnamed_node = 0;                 // The id of the kernel node that its present call has made.
  std::vector<uint64_t> instantiated_nodes;  // The ids of the nodes of the graph that it is instantiating.
};

class ThreadRegistry {
 public:
  ThreadRegistry();

  // Returns the calling thread's entry. A thread's first call may throw std::bad_alloc.
  const std::shared_ptr<Thread>& current();

  // Calls `visit` on every live thread, with that thread's mutex held.
  void for_each(const std::function<void(Thread&)>& visit);

  // Call in a forked child, where only the calling thread is left, and has a new id.
  void forget_other_threads();

  // Held across fork(), so that a child never inherits it locked.
  std::mutex& mutex() { return mutex_; }

 private:
  static void on_thread_exit(void* entry);

  std::mutex mutex_;
  std::list<std::shared_ptr<Thread>> threads_;
  pthread_key_t key_;
};

}  // namespace streamprof
