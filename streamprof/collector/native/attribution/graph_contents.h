#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "attribution/graph_nodes.h"
#include "transport/frame.h"

namespace streamprof {

// What was captured into a graph that is traced whole.
struct GraphContents {
  // Takes the nodes in the order of their capture.
  explicit GraphContents(const std::vector<std::pair<uint64_t, CapturedNode>>& nodes);

  // One line for each name and origin: the count, the stack's id, the operator and the name, with tabs between them.
  std::string text;
  int64_t kernels = 0;
  mutable uint64_t defined_as = 0;  // Guarded by the table's mutex.
};

// Sends a graph's contents once, and not with each replay.
//
// Definitions are numbered in order, and go straight to the channel, ahead of the records that use them. The reader
// keeps the latest 2,048, so contents that were defined half as many ago are defined again.
class GraphContentsTable {
 public:
  // Returns the number for a record to carry, or 0 if too many definitions are waiting for the reader.
  uint64_t number_of(const std::shared_ptr<const GraphContents>& contents);

  // Call after draining the queues. Send these after the stacks' definitions, which they refer to.
  std::deque<Frame> take_definitions();

  // Starts again for a new reader.
  void restart();

 private:
  static constexpr uint64_t kMaxAge = 1024;

  std::mutex mutex_;  // Guards the members below.
  uint64_t defined_ = kMaxAge;
  std::vector<std::pair<uint64_t, std::shared_ptr<const GraphContents>>> unsent_;
};

}  // namespace streamprof
