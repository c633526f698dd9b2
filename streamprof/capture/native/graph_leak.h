// Follows a leak inside CUPTI 13.0 to 13.3, to tell the user. Once a graph has been instantiated while it is attached,
// it loses 32 bytes for each kernel launched outside a graph, even with everything turned off. docs/safety.md says why
// the collector does not end it.
#pragma once

#include <string>

#include "calls.h"

namespace streamprof::graph_leak {

// If so, the call must be watched.
bool is_started_by(const Call& call);

void on_call(const Call& call) noexcept;
void on_eager_kernel() noexcept;
void on_finalized();

// For the user, once: when much has leaked, or when tracing is off and the leak goes on unseen. Otherwise empty.
std::string take_news(bool tracing);

}  // namespace streamprof::graph_leak
