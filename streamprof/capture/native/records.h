// The fixed-size records that cross the socket.
//
// Each field list makes both a packed struct and a description of it, which opens the stream. The reader builds its
// numpy types from that description, so a layout is written down once. Fields that events have go by the names of the
// event's columns.
#pragma once

#include <cstdint>
#include <string>

namespace streamprof {

// A position in the string table of the frame that holds the record.
enum class Text : uint32_t {};

#define SPAN_FIELDS(F) F(Text, name) F(int64_t, start_ns) F(int64_t, end_ns)

#define GPU_WORK_FIELDS(F)                                                                 \
  SPAN_FIELDS(F) F(int32_t, device) F(uint32_t, context) F(uint32_t, stream)               \
  F(uint32_t, correlation_id) F(uint32_t, graph_id) F(uint64_t, graph_node_id)

#define KERNEL_FIELDS(F)                                                                   \
  GPU_WORK_FIELDS(F) F(int32_t, grid_x) F(int32_t, grid_y) F(int32_t, grid_z)              \
  F(uint16_t, block_x) F(uint16_t, block_y) F(uint16_t, block_z) F(uint16_t, registers)    \
  F(int32_t, static_shared_bytes) F(int32_t, dynamic_shared_bytes)

#define MEMCPY_FIELDS(F)                                                                   \
  GPU_WORK_FIELDS(F) F(uint64_t, bytes) F(Text, direction) F(Text, src_memory)             \
  F(Text, dst_memory) F(int32_t, src_device) F(int32_t, dst_device)

#define MEMSET_FIELDS(F) GPU_WORK_FIELDS(F) F(uint64_t, bytes) F(uint32_t, value) F(Text, memory)

#define API_FIELDS(F)                                                                      \
  SPAN_FIELDS(F) F(int32_t, device) F(uint32_t, context) F(uint32_t, correlation_id)       \
  F(int32_t, tid) F(Text, domain) F(Text, group) F(int32_t, result)

#define LOSS_FIELDS(F) SPAN_FIELDS(F) F(uint64_t, count)

// The rest speak of the capture itself, and do not become events one for one.
#define STARTED_FIELDS(F) \
  F(Text, name) F(int64_t, time_ns) F(int32_t, pid) F(Text, cupti_path) F(uint32_t, cupti_version)
#define DEVICE_FIELDS(F) F(int32_t, device) F(Text, uuid) F(Text, name)
#define NOTICE_FIELDS(F) F(Text, message)
#define FLUSHED_FIELDS(F) F(uint64_t, ticket)
#define STOPPED_FIELDS(F) F(int64_t, time_ns)

#define RECORD_TYPES(R)                                                                    \
  R(Kernel, kernel, KERNEL_FIELDS) R(Memcpy, memcpy, MEMCPY_FIELDS)                        \
  R(Memset, memset, MEMSET_FIELDS) R(Api, api, API_FIELDS) R(Loss, loss, LOSS_FIELDS)      \
  R(Started, started, STARTED_FIELDS) R(Device, device, DEVICE_FIELDS)                     \
  R(Notice, notice, NOTICE_FIELDS) R(Flushed, flushed, FLUSHED_FIELDS)                     \
  R(Stopped, stopped, STOPPED_FIELDS)

// What a section of a message holds: the layouts, a string table, or records of one type.
enum class Tag : uint32_t {
  Layouts,
  Strings,
#define TAG(Type, wire_name, FIELDS) Type,
  RECORD_TYPES(TAG)
#undef TAG
  Count
};

#pragma pack(push, 1)
#define FIELD(type, name) type name;
#define STRUCT(Type, wire_name, FIELDS)     \
  struct Type##Record {                     \
    static constexpr Tag kTag = Tag::Type;  \
    FIELDS(FIELD)                           \
  };
RECORD_TYPES(STRUCT)
#undef STRUCT
#undef FIELD
#pragma pack(pop)

// "streamprof <protocol>", then one line a record type: "<tag> <name> <field>:<C type> ...".
inline std::string describe_layouts() {
  std::string text = "streamprof 1\n";
#define FIELD(type, name) " " #name ":" #type
#define LINE(Type, wire_name, FIELDS) \
  text += std::to_string(static_cast<uint32_t>(Tag::Type)) + " " #wire_name FIELDS(FIELD) "\n";
  RECORD_TYPES(LINE)
#undef LINE
#undef FIELD
  return text;
}

}  // namespace streamprof
