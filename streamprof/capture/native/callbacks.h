// CUPTI's callback API: the one subscription, and which callbacks are on.
#pragma once

#include "settings.h"

namespace streamprof::callbacks {

// Throws if another tool has subscribed.
void subscribe();
// Returns what was refused, in words.
std::string configure(const Settings& settings);
void unsubscribe();

// Unsubscribes and finalizes CUPTI, which alone gives launches their speed back. If that is not safe, it says why.
std::string detach();

}  // namespace streamprof::callbacks
