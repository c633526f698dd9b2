#pragma once

#include "frame.h"

namespace streamprof {

// Who this process is. Arguments and the environment may hold secrets, so it takes only the command's name and the
// numbers that job launchers set.
StatusRecord describe_process(Frame& frame, bool paused);

}  // namespace streamprof
