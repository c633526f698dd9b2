#pragma once

#include <cstdint>
#include <optional>

#include "collectives/communicators.h"

namespace streamprof {

// Finds this process's rank in a communicator whose creation did not give it. For a split, NCCL's payload has the
// parent's rank and size, and a non-blocking creation ends before there is an id.
//
// Call it from the NVTX range of one of NCCL's operations. `payload` is that range's, which lies in the operation's
// stack frame. The pointer to the communicator is then on the stack too, and the struct that it leads to starts with a
// magic number, and has the rank, the size and the device straight after the id. None of that is documented, so
// memory is only copied, by a system call that fails where a plain read would crash.
std::optional<Membership> read_membership(uint64_t id, const void* payload);

}  // namespace streamprof
