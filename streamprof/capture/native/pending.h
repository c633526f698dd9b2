// What is in flight and overdue: calls that have not returned, and work that has not finished.
#pragma once

#include "frame.h"

namespace streamprof {

// Adds a record for each thread's outermost open call, and for its oldest unfinished work, if that began before
// `before_ns`.
void describe_pending(Frame& frame, int64_t before_ns);

}  // namespace streamprof
