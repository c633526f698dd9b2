// NCCL's operations, as its NVTX ranges name them.
#pragma once

#include <cstdint>
#include <string_view>

namespace streamprof {

struct Operation {
  enum class Kind { Collective, Send, Receive };

  std::string_view function;  // The name of its range.
  const char* name;           // The name of its events.
  Kind kind;
  bool sized_by_rank;  // NCCL gives the size of one rank's part, and not of the whole buffer.
};

inline constexpr Operation kOperations[] = {
    {"ncclAllReduce", "all_reduce", Operation::Kind::Collective, false},
    {"ncclAllGather", "all_gather", Operation::Kind::Collective, true},
    {"ncclReduceScatter", "reduce_scatter", Operation::Kind::Collective, true},
    {"ncclBroadcast", "broadcast", Operation::Kind::Collective, false},
    {"ncclReduce", "reduce", Operation::Kind::Collective, false},
    {"ncclAlltoAll", "all_to_all", Operation::Kind::Collective, true},
    {"ncclGather", "gather", Operation::Kind::Collective, true},
    {"ncclScatter", "scatter", Operation::Kind::Collective, true},
    {"ncclSend", "send", Operation::Kind::Send, false},
    {"ncclRecv", "recv", Operation::Kind::Receive, false},
};

// Returns null if the function is not an operation. ncclAllReduceConfig, for example, counts as ncclAllReduce.
inline const Operation* find_operation(std::string_view function) {
  for (const Operation& operation : kOperations) {
    if (function.compare(0, operation.function.size(), operation.function) != 0) continue;
    const std::string_view rest = function.substr(operation.function.size());
    if (rest.empty() || rest == "Config") return &operation;
  }
  return nullptr;
}

}  // namespace streamprof
