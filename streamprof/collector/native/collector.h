#pragma once

#include <atomic>
#include <cstdint>

#include "attribution/executables.h"
#include "attribution/graph_contents.h"
#include "attribution/graph_nodes.h"
#include "attribution/identity.h"
#include "attribution/launches.h"
#include "attribution/nvtx_registry.h"
#include "attribution/origins.h"
#include "attribution/own_stacks.h"
#include "attribution/ranges.h"
#include "attribution/stack_table.h"
#include "attribution/threads.h"
#include "collectives/tracker.h"
#include "cupti/activity.h"
#include "cupti/api_calls.h"
#include "cupti/buffers.h"
#include "cupti/call_table.h"
#include "cupti/cupti_clock.h"
#include "cupti/driver.h"
#include "cupti/library.h"
#include "cupti/memory.h"
#include "cupti/read_ahead.h"
#include "cupti/resources.h"
#include "cupti/whole_graphs.h"
#include "lifecycle/gate.h"
#include "lifecycle/other_tools.h"
#include "lifecycle/process.h"
#include "lifecycle/state.h"
#include "lifecycle/worker_exit.h"
#include "transport/queue.h"

namespace streamprof {

// Owns all of the collector's state. There is one for each process. It is constructed when the library is loaded and
// is never destroyed, so the order of static destructors at exit cannot crash the program.
//
// State has one of three lifetimes:
//   - The process: the members below. CUPTI can run a callback or return a buffer after tracing has stopped, NVTX
//     ranges open before CUDA starts, and fork and signal handlers run at any time. All that they touch belongs here.
//   - One capture: the members of `Capture`, which `process` owns.
//   - One period of tracing, from a start or resume to the next pause or stop: `Subscription` and `TracingPeriod`,
//     which `Capture` owns.
//
// Members that are used for every launch or record start on a cache line of their own. Otherwise the writes of the
// collector's thread would slow down the launching threads. Members' constructors must not call `collector()`.
struct Collector {
  // Lifecycle
  HostProcess process;
  StateMachine state;
  OtherTools other_tools;
  WorkerExitScript worker_exit_script;
  Gate gate;
  // Added to the monotonic clock. The reader chooses it, so that a job's processes share a clock: see model/clock.py.
  std::atomic<int64_t> clock_offset_ns{0};

  // CUPTI
  Driver driver;
  CuptiLibrary library;
  CallTable calls;
  WholeGraphs whole_graphs;
  alignas(64) ApiCallTracker api_calls;
  alignas(64) Activity activity;
  ReadAhead read_ahead;
  alignas(64) BufferPool buffers;
  alignas(64) CuptiClock cupti_clock;
  alignas(64) ResourceTracker resources;
  alignas(64) MemoryTracker memory;

  // Attribution
  alignas(64) ThreadRegistry threads;
  alignas(64) RangeTracker ranges;
  alignas(64) LaunchIndex launches;
  alignas(64) NvtxRegistry nvtx;
  alignas(64) OwnStacks own_stacks;
  alignas(64) StackTable stacks;
  alignas(64) OriginTracker origins;
  alignas(64) GraphNodes graph_nodes;
  alignas(64) Executables executables;
  alignas(64) GraphContentsTable graph_contents;
  alignas(64) CollectiveTracker collectives;
  Identity identity;

  // Transport
  alignas(64) Queues queues;
  alignas(64) std::atomic<uint64_t> frames_created{0};
};

// Safe to call from any thread, and from a signal handler.
Collector& collector() noexcept;

// The functions of the CUPTI in use. They are null until `CuptiLibrary::load` has returned.
inline const Cupti& cupti() noexcept { return collector().library.current(); }

}  // namespace streamprof
