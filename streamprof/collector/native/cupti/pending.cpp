// Unfinished work is found by reading the buffers that CUPTI still holds. There is no other way to name the exact
// kernel when it is inside a graph or queued behind finished ones. cuptiActivityGetNextRecord stops at an unfinished
// record, as documented. It is not documented that such a record already has its name and ids, and has the top bit of
// its kind set. That has been checked on a GPU for the versions that capabilities.cpp lists. This code never writes to
// a buffer, and never takes an event's times from one.
#include "cupti/pending.h"

#include <set>

#include "collector.h"
#include "cupti/buffer_scan.h"
#include "cupti/decode_work.h"

namespace streamprof {
namespace {

class WorkFinder {
 public:
  WorkFinder(Frame& frame, int64_t before_ns) : frame_(frame), before_ns_(before_ns) {}

  void search(const Buffer& buffer) {
    const uint8_t* record = after_finished(buffer);
    switch (kind_at(record)) {
      case kUnfinished | CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: {
        const auto& kernel = *reinterpret_cast<const KernelActivity*>(record);
        return add(kernel, "kernel", kernel.name);
      }
      case kUnfinished | CUPTI_ACTIVITY_KIND_MEMCPY:
        return add(*reinterpret_cast<const MemcpyActivity*>(record), "memcpy", "Memcpy");
      case kUnfinished | CUPTI_ACTIVITY_KIND_MEMCPY2:
        return add(*reinterpret_cast<const PeerMemcpyActivity*>(record), "memcpy", "Memcpy PtoP");
      case kUnfinished | CUPTI_ACTIVITY_KIND_MEMSET:
        return add(*reinterpret_cast<const MemsetActivity*>(record), "memset", "Memset");
      case kUnfinished | CUPTI_ACTIVITY_KIND_GRAPH_TRACE: {
        const GraphWork graph(*reinterpret_cast<const GraphActivity*>(record));
        return add(graph, "graph", graph.name().c_str());
      }
      default: return;
    }
  }

 private:
  template <class Struct>
  void add(const Struct& in, const char* what, const char* name) {
    // A record is trusted to be completely written only if we saw its launch some time ago. All of a thread's later
    // records look unfinished until its oldest one finishes, so only the oldest is reported.
    const Launch launch = collector().launches.find(in.correlationId);
    if (launch.time_ns == 0 || !threads_.insert(launch.tid).second || launch.time_ns >= before_ns_) return;
    PendingRecord out{};
    out.name = frame_.text(name);
    out.start_ns = launch.time_ns;
    out.end_ns = now_ns();
    out.device = in.deviceId;
    out.context = in.contextId;
    out.stream = in.streamId;
    out.correlation_id = in.correlationId;
    out.tid = launch.tid;
    out.what = frame_.text(what);
    set_scope_fields(out, frame_, launch.scope.get());
    set_origin_fields(out, frame_, collector().graph_nodes.origin_of_work(in.graphNodeId, launch.origin));
    frame_.add(out);
  }

  Frame& frame_;
  int64_t before_ns_;
  std::set<int32_t> threads_;
};

void describe_call(Frame& frame, const Thread& thread, const OpenCall& open) {
  PendingRecord out{};
  out.name = frame.text(open.call->name.text);
  out.start_ns = open.start_ns;
  out.end_ns = now_ns();
  out.device = open.device;
  out.context = open.context;
  out.stream = -1;
  out.correlation_id = open.correlation_id;
  out.tid = thread.tid;
  out.what = frame.text("call");
  set_scope_fields(out, frame, open.scope.get());
  set_origin_fields(out, frame, open.origin);
  frame.add(out);
}

}  // namespace

void describe_pending_calls(Frame& frame, int64_t before_ns) {
  collector().threads.for_each([&](Thread& thread) {
    if (thread.calls.empty()) return;
    const OpenCall& open = thread.calls.front();
    if (open.call->watched && !open.is_stale() && open.start_ns < before_ns) describe_call(frame, thread, open);
  });
}

void describe_pending_work(Frame& frame, int64_t before_ns) {
  if (!cupti().can(Capability::ReadHeldBuffers) || collector().launches.oldest_time_ns() >= before_ns) return;
  WorkFinder finder(frame, before_ns);
  collector().buffers.for_each_held([&](HeldBuffer& buffer) { finder.search(buffer); });
}

}  // namespace streamprof
