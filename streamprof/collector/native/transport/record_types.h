// Declares every type of record that crosses the socket, as RECORD(C++ name, name on the wire, fields).
//
// records.h includes this file several times, with different definitions of RECORD and FIELD. It derives each record's
// tag, its packed struct and the description that the reader gets, so a record is declared nowhere else.
//
// To add a kind of event, declare its record here, under the `kind` of its class in model/events.py and with the names
// of that class's fields. Then push the record to one of the queues. If it comes from a CUPTI activity record, its
// decoder and its row in the table of kinds both go in cupti/activity_kinds.cpp. Kinds with the STATE trait are the
// exception: they are posted straight to the channel, because they are not counted among the events produced.
//
// The reader gets a frame's records in the order of these declarations.

#define SPAN_FIELDS FIELD(Text, name) FIELD(int64_t, start_ns) FIELD(int64_t, end_ns)
#define SCOPE_FIELDS FIELD(Text, range) FIELD(int64_t, range_id) FIELD(int64_t, external_id)
#define ORIGIN_FIELDS FIELD(uint32_t, stack) FIELD(uint8_t, stage) FIELD(Text, operator_name)
#define LOCATION_FIELDS \
  FIELD(int32_t, device) FIELD(int64_t, context) FIELD(int64_t, stream) FIELD(int64_t, correlation_id)
#define GPU_WORK_FIELDS                                                                    \
  SPAN_FIELDS FIELD(int32_t, device) FIELD(uint32_t, context) FIELD(uint32_t, stream)      \
  FIELD(uint32_t, correlation_id) FIELD(uint32_t, graph_id) FIELD(uint64_t, graph_node_id) \
  FIELD(int64_t, launch_ns) FIELD(int32_t, tid) SCOPE_FIELDS ORIGIN_FIELDS
#define COMMUNICATOR_FIELDS                                                                             \
  SPAN_FIELDS FIELD(int32_t, device) FIELD(int32_t, tid) FIELD(Text, communicator) FIELD(int32_t, rank) \
  FIELD(int32_t, size) FIELD(int64_t, sequence) FIELD(uint64_t, bytes) FIELD(int32_t, peer) ORIGIN_FIELDS

// These two describe the process. They come first, because the reader needs them for the events.

RECORD(Status, status,
       FIELD(Text, name) FIELD(int64_t, time_ns) FIELD(bool, paused) FIELD(int32_t, pid) FIELD(Text, rank_variables)
       FIELD(Text, cupti_path) FIELD(uint32_t, cupti_version))

RECORD(Device, device, FIELD(int32_t, device) FIELD(Text, uuid) FIELD(Text, name))

// These two keep the reader's copy of the stack table: see attribution/stack_table.h.

RECORD(Stack, stack, FIELD(uint32_t, id) FIELD(Text, frames))

RECORD(StackRemoved, stack_removed, FIELD(uint32_t, id))

// What was captured into a graph: see attribution/graph_contents.h.
RECORD(GraphContents, graph_contents, FIELD(uint64_t, number) FIELD(Text, nodes))

// Each of these becomes one event.

RECORD(Kernel, kernel,
       GPU_WORK_FIELDS FIELD(int32_t, grid_x) FIELD(int32_t, grid_y) FIELD(int32_t, grid_z)
       FIELD(uint16_t, block_x) FIELD(uint16_t, block_y) FIELD(uint16_t, block_z) FIELD(uint16_t, registers)
       FIELD(int32_t, static_shared_bytes) FIELD(int32_t, dynamic_shared_bytes))

RECORD(Memcpy, memcpy,
       GPU_WORK_FIELDS FIELD(uint64_t, bytes) FIELD(Text, direction) FIELD(Text, src_memory) FIELD(Text, dst_memory)
       FIELD(int32_t, src_device) FIELD(int32_t, dst_device))

RECORD(Memset, memset, GPU_WORK_FIELDS FIELD(uint64_t, bytes) FIELD(uint32_t, fill) FIELD(Text, memory))

RECORD(Graph, graph, GPU_WORK_FIELDS FIELD(uint64_t, contents))

RECORD(Collective, collective,
       COMMUNICATOR_FIELDS FIELD(int64_t, stream) FIELD(int64_t, correlation_id) FIELD(int64_t, launch_ns)
       FIELD(uint32_t, graph_id))

RECORD(Communicator, communicator, COMMUNICATOR_FIELDS FIELD(int64_t, entered) FIELD(bool, destroyed))

RECORD(Api, api,
       SPAN_FIELDS FIELD(int32_t, device) FIELD(uint32_t, context) FIELD(uint32_t, correlation_id) FIELD(int32_t, tid)
       FIELD(Text, domain) FIELD(Text, group) FIELD(int32_t, result) FIELD(Text, phase) FIELD(Text, kernel)
       ORIGIN_FIELDS)

RECORD(Sync, sync, SPAN_FIELDS LOCATION_FIELDS FIELD(int64_t, event_id) ORIGIN_FIELDS)

RECORD(Range, range,
       SPAN_FIELDS FIELD(int32_t, tid) FIELD(int64_t, range_id) FIELD(int64_t, parent_id) FIELD(int32_t, depth)
       FIELD(Text, domain) FIELD(Text, form) FIELD(Text, tags) FIELD(bool, closed) FIELD(int64_t, gpu_ns)
       FIELD(int64_t, kernels) FIELD(int64_t, gpu_start_ns) FIELD(int64_t, gpu_end_ns))

RECORD(Memory, memory,
       SPAN_FIELDS LOCATION_FIELDS FIELD(Text, memory) FIELD(uint64_t, address) FIELD(uint64_t, bytes)
       FIELD(uint64_t, live_bytes) FIELD(uint64_t, pool) FIELD(uint64_t, pool_bytes) FIELD(uint64_t, pool_used_bytes)
       ORIGIN_FIELDS)

RECORD(Resource, resource,
       SPAN_FIELDS LOCATION_FIELDS FIELD(Text, action) FIELD(int64_t, module_id) FIELD(uint64_t, bytes))

RECORD(UnifiedMemory, unified_memory,
       SPAN_FIELDS FIELD(int32_t, device) FIELD(uint64_t, address) FIELD(uint64_t, bytes) FIELD(uint64_t, count)
       FIELD(int32_t, src_device) FIELD(int32_t, dst_device) FIELD(Text, cause))

RECORD(Overhead, overhead, SPAN_FIELDS FIELD(int64_t, correlation_id) FIELD(int64_t, tid))

RECORD(Sample, sample, SPAN_FIELDS FIELD(int32_t, device) FIELD(double, value))

RECORD(Pending, pending, SPAN_FIELDS LOCATION_FIELDS FIELD(int32_t, tid) FIELD(Text, what) SCOPE_FIELDS ORIGIN_FIELDS)

RECORD(HostSample, host_sample,
       FIELD(int64_t, start_ns) FIELD(int64_t, end_ns) FIELD(int32_t, tid) FIELD(int32_t, worker)
       FIELD(int32_t, samples) FIELD(uint32_t, stack) FIELD(uint32_t, gil_stack) FIELD(Text, state))

RECORD(Loss, loss, SPAN_FIELDS FIELD(uint64_t, count))

// The rest are about the capture itself, and are not events.

// A hardware counter that a GPU offers.
RECORD(Metric, metric,
       FIELD(int32_t, device) FIELD(Text, name) FIELD(Text, type) FIELD(Text, unit) FIELD(Text, description))

RECORD(Notice, notice, FIELD(Text, code) FIELD(Text, message))

// The answer to a command that has been carried out.
RECORD(Done, done, FIELD(uint64_t, ticket) FIELD(int64_t, switching_ns))

// The last record of a capture that has ended normally.
RECORD(Stopped, stopped, FIELD(int64_t, time_ns))

#undef SPAN_FIELDS
#undef SCOPE_FIELDS
#undef ORIGIN_FIELDS
#undef LOCATION_FIELDS
#undef GPU_WORK_FIELDS
#undef COMMUNICATOR_FIELDS
