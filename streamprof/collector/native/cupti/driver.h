#pragma once

#include <mutex>

#include "transport/frame.h"

namespace streamprof {

// The few calls that the collector makes to the CUDA driver. None of them creates a context.
class Driver {
 public:
  // Returns the newest major version of CUDA that the driver supports. Throws if there is no driver.
  int major_version();

  // Returns -1 if the program has not initialized CUDA yet.
  int count_devices();

  // Adds a record for each GPU that the process sees. Returns false if the program has not initialized CUDA yet.
  bool describe_devices(Frame& frame);

  // Returns false only if no GPU has an active primary context.
  bool may_have_primary_context();

  // Initializes CUDA and returns the number of GPUs. Call it only in a helper process, never in the profiled program.
  int initialize_cuda();

 private:
  // Calls a driver function by name. Returns false if it is missing or fails.
  template <class Function, class... Arguments>
  bool call(const char* name, Arguments... arguments);

  std::once_flag loaded_;
  void* handle_ = nullptr;  // Null if there is no driver.
};

}  // namespace streamprof
