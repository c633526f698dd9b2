// Ends the leak of graph_leak.h for the launches that we hear, in the builds of CUPTI where it has been traced.
//
// One call of malloc in CUPTI makes a block for each kernel. A graph keeps those of its nodes, and frees them. That
// of an eager launch is dropped. So CUPTI's imports of malloc and free are bound to us, and when that one call is made
// inside a launch, its block comes from a ring. Every other allocation is passed on as it is.
#pragma once

#include "calls.h"

namespace streamprof::leak_plug {

// For good, if the loaded CUPTI is a build that is listed.
void fit();
bool is_fitted();

// Whether that call of malloc has been made since the last time that this was asked.
bool take_sighting();

// For the program's threads, at both ends of each call that is heard.
void on_callback(const Call& call, bool entering) noexcept;

}  // namespace streamprof::leak_plug
