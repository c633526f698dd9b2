#pragma once

#include "frame.h"

namespace streamprof {

// Who this process is. Arguments and the environment may hold secrets, so it takes only the command's name and the
// numbers that job launchers set.
class Identity {
 public:
  // It reads the environment, which is not safe from the collector's thread while the program may change it.
  Identity();
  StatusRecord describe(Frame& frame, bool paused) const;

 private:
  int32_t rank_ = -1, local_rank_ = -1, world_size_ = -1;
};

}  // namespace streamprof
