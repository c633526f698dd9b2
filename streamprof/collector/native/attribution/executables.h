#pragma once

#include <cupti.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "attribution/threads.h"
#include "collectives/group.h"

namespace streamprof {

struct GraphContents;

// What is known of the contents of one executable graph.
struct Executable {
  std::vector<CollectiveNode> collectives;     // In the order of their capture.
  std::shared_ptr<const GraphContents> whole;  // Set if it is traced whole.
};

// Keeps the contents of executable graphs by their handles, for what has to be known as they are launched.
class Executables {
 public:
  // Call as a call that launches a graph begins. Returns null if nothing is known of that graph.
  std::shared_ptr<const Executable> find_launched(const CUpti_CallbackData& data);

  // Call as a call with any other `graph_role` returns.
  void on_returned(Thread& thread, const Call& call, const CUpti_CallbackData& data, bool succeeded);

  // Call when those calls are no longer seen. A handle may then be reused, so each is checked at its next launch.
  void mark_unchecked();

  // Call when CUPTI has been finalized, since it does not promise that ids keep their meaning after that.
  void clear();

 private:
  struct Entry {
    std::shared_ptr<const Executable> contents;
    uint32_t id;  // CUPTI's, or 0.
    bool is_checked;
  };

  // At this limit, further graphs are launched without their contents.
  static constexpr size_t kMaxExecutables = 1 << 14;

  void add(CUgraphExec handle, const std::vector<uint64_t>& node_ids);
  std::shared_ptr<const Executable> remove(CUgraphExec handle);

  std::atomic<bool> ever_used_{false};  // While this is false, launches skip the lock.
  std::mutex mutex_;
  std::map<CUgraphExec, Entry> entries_;
};

}  // namespace streamprof
