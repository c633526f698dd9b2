#pragma once

#include <cupti.h>

#include <atomic>
#include <deque>

#include "common/settings.h"
#include "transport/frame.h"

namespace streamprof {

inline constexpr char kUnnamedKernel[] = "Kernel";

// What a call does to an executable graph.
enum class GraphRole { None, Instantiate, Launch, Update, Destroy };

// One function of the CUDA runtime or driver.
struct Call {
  Label name;  // Without version and per-thread-stream suffixes. Empty where CUPTI has no call with this id.
  Label domain;
  Label group;                // Empty for a call that does no work, such as a getter.
  bool submits = false;       // It puts work on a GPU.
  bool names_kernel = false;  // Its callback's symbolName is valid.
  bool has_result = true;     // It returns an error code.
  bool is_of_graph = false;   // It builds, changes or launches a graph.
  bool may_add_node = false;  // It adds a node to a graph, or does so while its stream is being captured.
  const char* node_name = nullptr;  // What such a node is called, if it is GPU work and has no name of its own.
  GraphRole graph_role = GraphRole::None;
  // The `capture` option under which CUPTI makes an activity record of this call's effect, if it submits no work.
  const char* recorded_under = nullptr;

  // Its callback is enabled. That is also needed for some calls that are not reported, to link work to its launch.
  std::atomic<bool> watched{false};
  // The user has asked for its events.
  std::atomic<bool> reported{false};
  // Incremented whenever its callback is turned on or off.
  std::atomic<uint32_t> generation{0};
};

// The runtime and driver calls that CUPTI knows.
class CallTable {
 public:
  // Fills the table, the first time. The names come from CUPTI, so calls that are newer than our headers are included.
  void load(const Settings& settings);

  // Returns a domain's calls, indexed by callback id.
  std::deque<Call>& of(CUpti_CallbackDomain domain) {
    return domain == CUPTI_CB_DOMAIN_RUNTIME_API ? runtime_ : driver_;
  }

 private:
  std::deque<Call> runtime_, driver_;
};

}  // namespace streamprof
