// The table of activity kinds, and the decoders that need no state. GPU work is decoded in decode_work.cpp.
#include "cupti/activity_kinds.h"

#include <cstdlib>
#include <iterator>
#include <vector>

#include "collector.h"
#include "cupti/decode_work.h"

namespace streamprof {
namespace {

const char* sync_name(CUpti_ActivitySynchronizationType type) {
  switch (type) {
    case CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE: return "event";
    case CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT: return "stream_wait_event";
    case CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE: return "stream";
    case CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE: return "context";
    default: return "unknown";
  }
}

const char* overhead_name(CUpti_ActivityOverheadKind kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_OVERHEAD_DRIVER_COMPILER: return "driver_compiler";
    case CUPTI_ACTIVITY_OVERHEAD_CUPTI_BUFFER_FLUSH: return "buffer_flush";
    case CUPTI_ACTIVITY_OVERHEAD_CUPTI_INSTRUMENTATION: return "instrumentation";
    case CUPTI_ACTIVITY_OVERHEAD_CUPTI_RESOURCE: return "resource";
    case CUPTI_ACTIVITY_OVERHEAD_RUNTIME_TRIGGERED_MODULE_LOADING: return "module_loading";
    case CUPTI_ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING: return "function_loading";
    case CUPTI_ACTIVITY_OVERHEAD_COMMAND_BUFFER_FULL: return "command_buffer_full";
    case CUPTI_ACTIVITY_OVERHEAD_ACTIVITY_BUFFER_REQUEST: return "buffer_request";
    case CUPTI_ACTIVITY_OVERHEAD_UVM_ACTIVITY_INIT: return "unified_memory_init";
    default: return "unknown";
  }
}

const char* migration_cause(uint32_t flags) {
  switch (flags) {
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_USER: return "user";
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_COHERENCE: return "coherence";
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_PREFETCH: return "prefetch";
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_EVICTION: return "eviction";
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_ACCESS_COUNTERS: return "access_counters";
    default: return "unknown";
  }
}

const char* fault_cause(uint32_t flags) {
  switch (flags) {
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_ACCESS_TYPE_READ: return "read";
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_ACCESS_TYPE_WRITE: return "write";
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_ACCESS_TYPE_ATOMIC: return "atomic";
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_ACCESS_TYPE_PREFETCH: return "prefetch";
    default: return "unknown";
  }
}

int64_t if_valid(uint32_t id) { return id == CUPTI_SYNCHRONIZATION_INVALID_VALUE ? -1 : int64_t{id}; }

void decode_sync(const CUpti_ActivitySynchronization& in) {
  const int32_t device = collector().resources.device_of(in.contextId);
  const Span span = collector().cupti_clock.convert(in.start, in.end);
  const Origin origin = collector().origins.recall(in.correlationId);
  collector().queues.gpu.push(span.start_ns, span.end_ns, [&](Frame& frame) {
    SyncRecord out{};
    out.name = frame.text(sync_name(in.type));
    out.start_ns = span.start_ns;
    out.end_ns = span.end_ns;
    out.device = device;
    out.context = in.contextId;
    out.stream = if_valid(in.streamId);
    out.correlation_id = in.correlationId;
    out.event_id = if_valid(in.cudaEventId);
    set_origin_fields(out, frame, origin);
    return out;
  });
}

void decode_overhead(const CUpti_ActivityOverhead3& in) {
  std::free(in.overheadData);
  const int64_t tid = in.objectKind == CUPTI_ACTIVITY_OBJECT_THREAD ? int64_t{in.objectId.pt.threadId} : -1;
  const int64_t correlation_id = in.correlationId ? int64_t{in.correlationId} : -1;
  const Span span = collector().cupti_clock.convert(in.start, in.end);
  collector().queues.gpu.push(span.start_ns, span.end_ns, [&](Frame& frame) {
    return OverheadRecord{frame.text(overhead_name(in.overheadKind)), span.start_ns, span.end_ns, correlation_id, tid};
  });
}

void decode_unified_memory(const CUpti_ActivityUnifiedMemoryCounter2& in) {
  UnifiedMemoryRecord out{};
  out.start_ns = in.start;
  out.end_ns = in.end;
  out.address = in.address;
  out.count = 1;
  out.src_device = out.dst_device = out.device = -1;
  const char* name = "migration";
  const char* cause = migration_cause(in.flags);
  switch (in.counterKind) {
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD:
      out.bytes = in.value, out.device = out.dst_device = in.dstId;
      break;
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH:
      out.bytes = in.value, out.device = out.src_device = in.srcId;
      break;
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOD:
      out.bytes = in.value, out.src_device = in.srcId, out.device = out.dst_device = in.dstId;
      break;
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_GPU_PAGE_FAULT:
      name = "gpu_fault", cause = fault_cause(in.flags), out.count = in.value, out.device = in.srcId;
      break;
    case CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_CPU_PAGE_FAULT_COUNT:
      // This record has no end time, and its value is the program counter, not a count.
      name = "cpu_fault", cause = "", out.end_ns = in.start;
      break;
    default: return;
  }
  const Span span = collector().cupti_clock.convert(out.start_ns, out.end_ns);
  out.start_ns = span.start_ns;
  out.end_ns = span.end_ns;
  collector().queues.gpu.push(span.start_ns, span.end_ns, [&](Frame& frame) {
    out.name = frame.text(name);
    out.cause = frame.text(cause);
    return out;
  });
}

CUptiResult choose_unified_memory_counters() {
  std::vector<CUpti_ActivityUnifiedMemoryCounterConfig> counters;
  for (auto kind : {CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD,
                    CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH,
                    CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOD,
                    CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_CPU_PAGE_FAULT_COUNT,
                    CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_GPU_PAGE_FAULT}) {
    counters.push_back({CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES, kind, 0, 1});
  }
  return cupti().ActivityConfigureUnifiedMemoryCounter(counters.data(), counters.size());
}

void decode_memory(const CUpti_ActivityMemory3& in) { collector().memory.add_operation(in); }
void decode_memory_pool(const CUpti_ActivityMemoryPool2& in) { collector().memory.add_pool_operation(in); }
void decode_context(const CUpti_ActivityContext2& in) { collector().resources.add_existing_context(in); }
void decode_stream(const CUpti_ActivityStream& in) { collector().resources.add_existing_stream(in); }

template <class Struct>
void cast_and_call(void (*decoder)(const Struct&), const CUpti_Activity& record) {
  decoder(reinterpret_cast<const Struct&>(record));
}

// Adapts a decoder that takes the struct of one kind. That struct must be the one of the oldest supported CUPTI.
template <auto decoder>
void with(const CUpti_Activity& record) {
  cast_and_call(decoder, record);
}

using Enabled = ActivityKind::Enabled;

// Enabling, disabling, decoding and the names that `capture` accepts all follow from this table.
constexpr ActivityKind kKinds[] = {
    // Never use CUPTI_ACTIVITY_KIND_KERNEL, which serializes kernels. Copies and memsets are always on, because with
    // kernels alone, graphs have leaked GPU memory inside CUPTI.
    {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, with<decode_kernel>, Enabled::Always},
    {CUPTI_ACTIVITY_KIND_MEMCPY, with<decode_memcpy>, Enabled::Always},
    {CUPTI_ACTIVITY_KIND_MEMCPY2, with<decode_peer_memcpy>, Enabled::Always},
    {CUPTI_ACTIVITY_KIND_MEMSET, with<decode_memset>, Enabled::Always},
    {CUPTI_ACTIVITY_KIND_GRAPH_TRACE, with<decode_graph>, Enabled::ByGraphs},
    {CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, with<decode_sync>, Enabled::ByOption, "sync"},
    {CUPTI_ACTIVITY_KIND_MEMORY2, with<decode_memory>, Enabled::ByOption, "memory"},
    {CUPTI_ACTIVITY_KIND_MEMORY_POOL, with<decode_memory_pool>, Enabled::ByOption, "memory"},
    {CUPTI_ACTIVITY_KIND_OVERHEAD, with<decode_overhead>, Enabled::ByOption, "overhead"},
    {CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER, with<decode_unified_memory>, Enabled::ByOption, "unified_memory",
     choose_unified_memory_counters},
    {CUPTI_ACTIVITY_KIND_CONTEXT, with<decode_context>, Enabled::OnlyToDump},
    {CUPTI_ACTIVITY_KIND_STREAM, with<decode_stream>, Enabled::OnlyToDump},
};

}  // namespace

ActivityKinds activity_kinds() { return {std::begin(kKinds), std::end(kKinds)}; }

void decode(const CUpti_Activity& record) noexcept try {
  for (const ActivityKind& row : kKinds) {
    if (row.kind == record.kind) return row.decode(record);
  }
} catch (const std::bad_alloc&) {
  collector().queues.gpu.count_drop(0, 0);
}

}  // namespace streamprof
