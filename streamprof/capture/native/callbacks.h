// CUPTI's callback API: the one subscription, and which callbacks are on.
#pragma once

#include "settings.h"

namespace streamprof::callbacks {

// Throws if another tool has subscribed.
void subscribe();
void configure(const Settings& settings);
void unsubscribe();

}  // namespace streamprof::callbacks
