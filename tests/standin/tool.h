// How the stand-in driver tells the stand-in CUPTI what a program does.
#pragma once

#include <cupti.h>
#include <time.h>

#include <cstdlib>

struct Tool {
  void (*callback)(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data);
  // An activity record, which counts as unfinished until `finish_ns`.
  void (*record)(const void* record, size_t size, uint64_t finish_ns);
  void (*drop)(size_t count);
};

constexpr uint32_t kContextId = 1;

extern "C" {
void standin_attach(const Tool* tool);
void standin_launch(const char* name, int count, int64_t duration_ns, uint32_t stream);
uint32_t standin_submitted();
void standin_set_next_correlation_id(uint32_t id);
}

// In leak.cpp, for each call of the program's. CUPTI begins a new life when it is finalized.
void leak_within(CUpti_CallbackDomain domain, CUpti_CallbackId id, int life);
void leak_before_return();

struct CUctx_st {
  uint32_t device;
};

inline uint64_t now_ns() {
  timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1'000'000'000ull + time.tv_nsec;
}

inline int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
