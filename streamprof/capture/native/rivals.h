// Other tools that want CUPTI, which has room for one.
#pragma once

#include <string>

namespace streamprof::rivals {

// After CUPTI has refused us: who holds it, and what to do.
std::string describe_holder();

// To be called now and then, since PyTorch may be imported at any time.
void find_pytorch();

// Called on the program's threads as they submit work. It notices torch.profiler, which CUPTI will have refused.
void look_on_this_thread() noexcept;

// Whether one has ever been refused in this process.
bool any_refused();

// For the user, if one has been refused since this was last asked. Otherwise empty.
std::string take_news();

}  // namespace streamprof::rivals
