// Follows a leak inside CUPTI 13.0 to 13.3. Once a thread has built or changed a graph while CUPTI is attached, CUPTI
// loses 32 bytes for each kernel that the thread launches outside a graph, even with everything turned off. The user is
// told wherever leak_plug.h cannot end it.
#pragma once

#include <string>

#include "calls.h"

namespace streamprof::graph_leak {

// Whether this call must be watched, to follow the leak.
bool depends_on(const Call& call);

void on_call(const Call& call) noexcept;
void on_eager_kernel() noexcept;
void on_finalized();

// For the user, once: when much has leaked, or when tracing is off and the leak goes on unseen. Otherwise empty.
std::string take_news(bool tracing);

}  // namespace streamprof::graph_leak
