// CUPTI's callback API: the trampoline that times runtime and driver calls on the threads that make them.
#pragma once

namespace streamprof::callbacks {

// Throws if another tool has subscribed.
void subscribe();
void unsubscribe();

}  // namespace streamprof::callbacks
