// CUPTI's activity API: turning it on and off, and the trampolines that receive its buffers.
#pragma once

#include <cstdint>

namespace streamprof::activity {

void enable();
void disable();

// Takes delivery of every buffer whose work has finished. Never waits for the GPU.
void flush();

// Takes every buffer. Work that is still running loses its times for good, so this is for the very end.
void force_flush();

// How many records were dropped before they reached a queue, since the last call.
uint64_t take_dropped();

}  // namespace streamprof::activity
