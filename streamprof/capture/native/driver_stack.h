// Reads from a thread's stack which call of the driver it is inside. That needs no callback, so it works with
// everything turned off.
//
// Unwinding takes as long as a launch, so each route through the driver is unwound once. After that it is known by its
// return addresses, which lie at fixed places on the stack.
#pragma once

#include "calls.h"

namespace streamprof::driver_stack {

// Once, after `learn_calls`.
void prepare();

// Null if no function that the driver exports is on the stack. It may be called under any lock of the driver's.
const Call* current_call() noexcept;

}  // namespace streamprof::driver_stack
