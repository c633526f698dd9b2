#include "cupti/decode_work.h"

#include <climits>
#include <string>

#include "collector.h"

namespace streamprof {
namespace {

const char* direction_name(uint8_t kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD: return "HtoD";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH: return "DtoH";
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOA: return "HtoA";
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOH: return "AtoH";
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOA: return "AtoA";
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOD: return "AtoD";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOA: return "DtoA";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD: return "DtoD";
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOH: return "HtoH";
    case CUPTI_ACTIVITY_MEMCPY_KIND_PTOP: return "PtoP";
    default: return "unknown";
  }
}

// Enqueues a record. This sets the fields that all GPU work has, and `fill` sets the rest. Returns its times.
template <class Record, class Struct, class Fill>
Span push_work(const Struct& in, const Launch& launch, Fill fill) {
  const Span span = collector().cupti_clock.convert(in.start, in.end, launch.time_ns);
  if (launch.scope) {
    int64_t kernels = Record::kTag == Tag::Kernel;
    if (Record::kTag == Tag::Graph && launch.graph) kernels = launch.graph->kernels;
    for (const auto& range : launch.scope->ranges) range->add_work(span.start_ns, span.end_ns, kernels);
  }
  if (in.graphId != 0) collector().gate.note_graph();
  const Origin origin = collector().graph_nodes.origin_of_work(in.graphNodeId, launch.origin);
  collector().queues.gpu.push(span.start_ns, span.end_ns, [&](Frame& frame) {
    Record out{};
    out.launch_ns = launch.time_ns;
    out.tid = launch.tid;
    set_scope_fields(out, frame, launch.scope.get());
    set_origin_fields(out, frame, origin);
    out.start_ns = span.start_ns;
    out.end_ns = span.end_ns;
    out.device = in.deviceId;
    out.context = in.contextId;
    out.stream = in.streamId;
    out.correlation_id = in.correlationId;
    out.graph_id = in.graphId;
    out.graph_node_id = in.graphNodeId;
    fill(out, frame);
    return out;
  });
  return span;
}

template <class Record, class Struct, class Fill>
Span push_work(const Struct& in, Fill fill) {
  return push_work<Record>(in, collector().launches.find(in.correlationId), fill);
}

template <class Struct>
EndedWork ended(const Struct& in, Span span) {
  return {in.correlationId, in.graphId, in.graphNodeId, span, static_cast<int32_t>(in.deviceId), in.streamId};
}

template <class Struct>
void push_copy(const Struct& in, int32_t src_device, int32_t dst_device) {
  push_work<MemcpyRecord>(in, [&](MemcpyRecord& out, Frame& frame) {
    const char* direction = direction_name(in.copyKind);
    MemoryName src = memory_name(in.srcKind), dst = memory_name(in.dstKind);
    out.name = frame.text(std::string("Memcpy ") + direction + " (" + src.title + " -> " + dst.title + ")");
    out.bytes = in.bytes;
    out.direction = frame.text(direction);
    out.src_memory = frame.text(src.field);
    out.dst_memory = frame.text(dst.field);
    out.src_device = src_device;
    out.dst_device = dst_device;
  });
}

}  // namespace

void decode_kernel(const KernelActivity& in) {
  const Span span = push_work<KernelRecord>(in, [&](KernelRecord& out, Frame& frame) {
    out.name = frame.text(in.name);
    out.grid_x = in.gridX;
    out.grid_y = in.gridY;
    out.grid_z = in.gridZ;
    out.block_x = in.blockX;
    out.block_y = in.blockY;
    out.block_z = in.blockZ;
    out.registers = in.registersPerThread;
    out.static_shared_bytes = in.staticSharedMemory;
    out.dynamic_shared_bytes = in.dynamicSharedMemory;
  });
  if (collector().collectives.is_in_use()) collector().collectives.on_kernel_ended(ended(in, span), in.name);
}

void decode_memcpy(const MemcpyActivity& in) {
  std::string_view direction = direction_name(in.copyKind);
  auto device_at = [&](char end) { return end == 'D' || end == 'A' ? static_cast<int32_t>(in.deviceId) : -1; };
  push_copy(in, device_at(direction.front()), device_at(direction.back()));
}

void decode_peer_memcpy(const PeerMemcpyActivity& in) { push_copy(in, in.srcDeviceId, in.dstDeviceId); }

// A graph that starts or ends with a host node has no device or context for that end.
GraphWork::GraphWork(const GraphActivity& record) : GraphActivity(record) {
  if (deviceId >= INT_MAX) deviceId = endDeviceId;
  if (deviceId >= INT_MAX) deviceId = collector().launches.find(correlationId).device;
  if (contextId >= INT_MAX) contextId = endContextId < INT_MAX ? endContextId : 0;
}

void decode_graph(const GraphActivity& record) {
  const GraphWork in(record);
  const Launch launch = collector().launches.find(in.correlationId);
  const uint64_t contents = launch.graph ? collector().graph_contents.number_of(launch.graph) : 0;
  const Span span = push_work<GraphRecord>(in, launch, [&](GraphRecord& out, Frame& frame) {
    out.name = frame.text(in.name());
    out.contents = contents;
  });
  if (collector().collectives.is_in_use()) collector().collectives.on_graph_ended(ended(in, span));
}

void decode_memset(const MemsetActivity& in) {
  push_work<MemsetRecord>(in, [&](MemsetRecord& out, Frame& frame) {
    MemoryName memory = memory_name(in.memoryKind);
    out.name = frame.text(std::string("Memset (") + memory.title + ")");
    out.bytes = in.bytes;
    out.fill = in.value;
    out.memory = frame.text(memory.field);
  });
}

}  // namespace streamprof
