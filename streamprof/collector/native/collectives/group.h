#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "attribution/origin.h"
#include "collectives/communicators.h"

namespace streamprof {

// One call of one of NCCL's operations.
struct CollectiveCall {
  const Operation* operation;
  std::shared_ptr<Communicator> communicator;
  uint64_t message_bytes;  // As NCCL gives it.
  int32_t peer;
  Origin origin;
  int64_t sequence = -1;
};

// Calls that NCCL launches together: those between ncclGroupStart and ncclGroupEnd, or else a single one.
using CollectiveCalls = std::vector<CollectiveCall>;

// A kernel node of a graph that runs captured calls. The nodes of one group share its calls.
struct CollectiveNode {
  uint64_t id;
  std::shared_ptr<const CollectiveCalls> calls;
};

// A group that has been called or replayed, and has not finished.
struct CollectiveGroup {
  CollectiveCalls calls;
  int64_t called_ns = 0;
  int32_t tid = -1;
  bool is_open = false;  // Its thread has not yet returned from the call that launches it.
  // It stands for a graph that is traced whole. It has only the first call on each communicator, and gives no events.
  bool is_whole_graph = false;
  std::shared_ptr<const CollectiveCalls> captured;  // Set if it went into a graph, and did not run.

  // Its kernels, by the correlation id of their launch and their graph node's id.
  std::vector<std::pair<uint32_t, uint64_t>> kernels;
  size_t kernels_ended = 0;
  uint64_t after_launches = 0;  // A position in the launch index that is after all of its launches.

  bool is_timed = true;
  int64_t start_ns = 0, end_ns = 0;
  int32_t device = -1;
  int64_t stream = -1;
  uint32_t graph_id = 0;
};

// What a thread is doing in NCCL. Only that thread uses it.
struct ThreadCollectives {
  enum class Range : uint8_t { Other, Operation, GroupEnd, SimulatedGroupEnd, Create, Derive, Destroy };

  std::vector<Range> ranges;  // NCCL's open ranges, outermost first.
  bool is_caller = false;     // It has called NCCL, and so is not one of the threads that NCCL launches on.
  int group_depth = 0;
  uint64_t group = 0;         // The serial number of the group that it is building or launching.
  bool is_launching = false;  // The kernels that it launches now are that group's.
  uint64_t destroying = 0;    // The id of the communicator that it is destroying.
};

}  // namespace streamprof
