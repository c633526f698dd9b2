// Turns collectives and communicators into records.
#pragma once

#include "collectives/group.h"

namespace streamprof {

// Both are null if there is none.
struct UnfinishedCall {
  const CollectiveGroup* group = nullptr;
  const CollectiveCall* call = nullptr;
};

// Enqueues one call of a group that has finished. It is untimed unless all of the group's kernels were timed.
void send_collective(const CollectiveGroup& group, const CollectiveCall& call) noexcept;

CommunicatorRecord describe(Frame& frame, const Communicator& communicator, UnfinishedCall oldest, bool is_gone);

}  // namespace streamprof
