// How the stand-in driver tells the stand-in CUPTI what a program does.
#pragma once

#include <cupti.h>
#include <time.h>

#include <cstdlib>

enum class GraphTracing {
  Nodes,
  Whole,          // A graph that was instantiated earlier gives no record.
  WholeOrCrash,   // A graph that was instantiated earlier crashes the program.
  NoLongerWhole,  // No graph gives a record.
};

struct Tool {
  void (*callback)(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data);
  // An activity record, which counts as unfinished until `finish_ns`.
  void (*record)(const void* record, size_t size, uint64_t finish_ns);
  void (*drop)(size_t count);
  GraphTracing (*graph_tracing)();
};

constexpr uint32_t kContextId = 1;

extern "C" {
// False while another copy of CUPTI is attached.
bool standin_attach(const Tool* tool);
void standin_detach(const Tool* tool);
void standin_launch(const char* name, int count, int64_t duration_ns, uint32_t stream);
uint32_t standin_submitted();
bool standin_has_context();
// CUPTI's clock: the system's, the one that STANDIN_CLOCK numbers, or a tool's own.
uint64_t standin_now_ns();
void standin_set_clock(uint64_t (*clock)());
void standin_set_next_correlation_id(uint32_t id);
}

struct CUctx_st {
  uint32_t device;
};

struct CUgraphNode_st {
  uint64_t id;
};

struct CUgraphExec_st {
  uint32_t id;
};

inline uint64_t now_ns() { return standin_now_ns(); }

inline int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
