// Other tools that want CUPTI, which has room for one.
#pragma once

#include <string>

namespace streamprof::rivals {

// After CUPTI has refused us: who holds it, and what to do.
std::string describe_holder();

// Called on the program's threads. A tool that CUPTI has refused leaves that as its thread's last error.
void look_on_this_thread() noexcept;

// Whether one has ever been refused in this process.
bool any_refused();

// For the user, if one has been refused since this was last asked. Otherwise empty.
std::string take_news();

}  // namespace streamprof::rivals
