// Everything that depends on CUPTI's version. docs/testing.md says how each rule was checked.
//
// A version is the number that cuptiGetVersion gives: 22 for CUDA 12.4, 24 for 12.6, 26 for 12.8, 28 for 12.9, and then
// 130001 for 13.0 Update 1.
#pragma once

#include <cupti.h>

#include <cstdint>
#include <string>

namespace streamprof {

// The table in capabilities.cpp says which versions lack each of these, and why.
enum class Capability {
  Trace,
  // Versions that lack this are replaced by the bundled copy where possible. Otherwise the user is warned.
  TraceWithoutKnownFaults,
  // Finished records, and the name and ids of an unfinished one, can be read from a buffer that CUPTI still holds.
  ReadHeldBuffers,
  // Kernel records can be turned on and off while other threads launch work.
  SwitchWhileBusy,
  // CUPTI can take its timestamps from a callback of ours.
  UseOurClock,
  // CUPTI can be finalized while the program runs, and attached again later.
  Detach,
  SampleCounters,
  TraceWholeGraphs,
  // Launching a graph that was built while that was off does not crash. These versions also never go back to nodes.
  TraceWholeGraphsAgain,
};

// Returns why this version lacks the capability, in words for the user, or null if it has it.
const char* why_unsupported(Capability capability, uint32_t version);

// Returns the capability's first limit, for a message about a CUPTI that has turned out to lack it.
const char* requirement_of(Capability capability);

// Returns one line for each capability, which says whether this version has it. `streamprof doctor` prints them.
std::string describe_capabilities(uint32_t version);

// The supported major versions of CUDA, which are also the numbers in CUPTI's file names.
constexpr int kOldestCudaMajor = 12, kNewestCudaMajor = 13;

// The major version of the CUPTI that is installed with streamprof. It needs a driver for at least that CUDA version.
constexpr int kBundledCudaMajor = 13;

// Returns the pip package that has CUPTI for a driver.
const char* cupti_package(int driver_major);

// In the supported versions, activity records only grow at the end. So every record is read through its struct from the
// oldest version, and its real size is always left to cuptiActivityGetNextRecord. These are the structs of GPU work.
using KernelActivity = CUpti_ActivityKernel9;
using MemcpyActivity = CUpti_ActivityMemcpy5;
using PeerMemcpyActivity = CUpti_ActivityMemcpyPtoP4;
using MemsetActivity = CUpti_ActivityMemset4;
using GraphActivity = CUpti_ActivityGraphTrace2;

}  // namespace streamprof
