#pragma once

#include <cupti.h>

#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "attribution/origin.h"
#include "attribution/stack_table.h"
#include "collectives/group.h"

namespace streamprof {

// What is known of a node from the call that captured it.
struct CapturedNode {
  Origin origin;
  const char* name = nullptr;  // Set for GPU work, if graphs are traced whole. It lives as long as the process.
  bool is_kernel = false;
  uint64_t order = 0;                                  // Nodes that were captured later have larger numbers.
  uint64_t original_id = 0;                            // The node that it is a clone of.
  std::shared_ptr<const CollectiveCalls> collectives;  // The calls of NCCL's that it runs, if any.
};

// Keeps the origin of the call that captured each node of a CUDA graph, for the work that replaying it gives.
//
// Instantiating a graph clones its nodes, and records carry the ids of the clones. Origins outlast pauses and
// captures, since graphs do.
class GraphNodes {
 public:
  // The resource callbacks that `on_callback` needs.
  static constexpr CUpti_CallbackId kCallbacks[] = {CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED,
                                                    CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED,
                                                    CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING};

  // Returns false if the callback is not one of those.
  bool on_callback(CUpti_CallbackId id, const CUpti_ResourceData& data);

  // Call as the launch that made a node returns. CUPTI gives the kernel's name only during that call's callbacks.
  void name_kernel(uint64_t node_id, const char* name);

  // Returns the node's origin. Work that is in no graph, or whose capture was not seen, has that of its launch.
  Origin origin_of_work(uint64_t node_id, const Origin& launch);

  // Returns those of the nodes that are known, with their ids. One that was only a step to a later clone is left out.
  std::vector<std::pair<uint64_t, CapturedNode>> find_final(const std::vector<uint64_t>& node_ids);

  // The stacks that nodes have, which must stay in the stack table however long ago they were captured.
  StackTable::Ids stacks();

  // Call when CUPTI has been finalized, since it does not promise that ids keep their meaning after that.
  void clear();

 private:
  // At this limit, the older half of the nodes is forgotten.
  static constexpr size_t kMaxNodes = 1 << 19;
  // A graph may be destroyed before the records of its last replay arrive, so this many destroyed nodes are kept.
  static constexpr size_t kMaxDestroyed = 1 << 16;
  static constexpr size_t kMaxNameBytes = 16 << 20;

  void on_created(uint64_t node_id);
  void on_cloned(uint64_t node_id, uint64_t original_id);
  void add(uint64_t node_id, CapturedNode node);  // Call with the lock held.
  void on_destroyed(uint64_t node_id);

  std::mutex mutex_;  // Guards the members below.
  std::unordered_map<uint64_t, CapturedNode> nodes_;
  uint64_t captured_ = 0;
  std::unordered_set<std::string> names_;
  size_t name_bytes_ = 0;
  std::deque<uint64_t> destroyed_;
};

}  // namespace streamprof
