// Follows a leak inside CUPTI 13.0 to 13.3. Once a graph has been instantiated while it is attached, it loses 32 bytes
// for each kernel launched outside a graph, even with everything turned off. Only finalizing ends that, and the graphs
// that exist by then do not start it again.
#pragma once

#include <cstdint>

#include "calls.h"

namespace streamprof::graph_leak {

// Whether this call must be heard, to follow the leak.
bool depends_on(const Call& call);

void on_call(const Call& call) noexcept;
void on_kernel(bool of_graph) noexcept;
// Something changed that makes this a bad time to finalize, such as the set of threads that launch.
void unsettle() noexcept;
// Graphs may be instantiated unheard from now on.
void on_left_attached();
void on_finalized();

// Whether a graph was heard to be instantiated. The counts below also allow for one that may have been, unheard.
bool is_certain();
// How many launches have leaked since it began, and since the job last built a graph or was unsettled.
uint64_t launches();
uint64_t steady_launches();
// CUPTI counts the turns of a conditional node only if it saw the graph instantiated.
bool has_conditional_nodes();

}  // namespace streamprof::graph_leak
