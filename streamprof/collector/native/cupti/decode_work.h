// Decoders for the activity records of GPU work. Each links the work to its launch, and enqueues it.
#pragma once

#include <string>

#include "cupti/capabilities.h"

namespace streamprof {

void decode_kernel(const KernelActivity& record);
void decode_memcpy(const MemcpyActivity& record);
void decode_peer_memcpy(const PeerMemcpyActivity& record);
void decode_memset(const MemsetActivity& record);
void decode_graph(const GraphActivity& record);

// A graph's record, with the fields that the records of other work have.
struct GraphWork : GraphActivity {
  explicit GraphWork(const GraphActivity& record);

  std::string name() const { return "Graph " + std::to_string(graphId); }

  uint64_t graphNodeId = 0;
};

}  // namespace streamprof
