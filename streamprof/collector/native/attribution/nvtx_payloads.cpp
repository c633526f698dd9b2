#include "attribution/nvtx_payloads.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace streamprof::nvtx {
namespace {

constexpr size_t kMaxIntegers = 32;

bool is_text(uint64_t type) {
  return type == NVTX_PAYLOAD_ENTRY_TYPE_CSTRING || type == NVTX_PAYLOAD_ENTRY_TYPE_CSTRING_UTF8;
}

bool is_pointer(const nvtxPayloadSchemaEntry_t& entry) {
  const bool has_length = entry.arrayOrUnionDetail || NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_TYPE(entry.flags);
  return entry.flags & NVTX_PAYLOAD_ENTRY_FLAG_POINTER || (is_text(entry.type) && !has_length);
}

// Returns the size of an entry, or of one element of an array, which is also its alignment. An unknown type gives 0.
size_t element_size(const nvtxPayloadSchemaEntry_t& entry) {
  if (is_pointer(entry)) return sizeof(void*);
#define TYPE(name) case NVTX_PAYLOAD_ENTRY_TYPE_##name:
  switch (entry.type) {
    TYPE(CHAR) TYPE(UCHAR) TYPE(INT8) TYPE(UINT8) TYPE(BYTE) TYPE(CSTRING) TYPE(CSTRING_UTF8) return 1;
    TYPE(SHORT) TYPE(USHORT) TYPE(INT16) TYPE(UINT16) TYPE(FLOAT16) TYPE(BF16) return 2;
    TYPE(INT) TYPE(UINT) TYPE(INT32) TYPE(UINT32) TYPE(FLOAT) TYPE(FLOAT32) TYPE(CATEGORY) TYPE(COLOR_ARGB) return 4;
    TYPE(LONG) TYPE(ULONG) TYPE(LONGLONG) TYPE(ULONGLONG) TYPE(INT64) TYPE(UINT64) TYPE(DOUBLE) TYPE(FLOAT64)
    TYPE(SIZE) TYPE(ADDRESS) TYPE(SCOPE_ID) TYPE(NVTX_REGISTERED_STRING_HANDLE) return 8;
    default: return 0;
  }
#undef TYPE
}

// Returns how many elements the payload holds for an entry, or 0 if that varies.
size_t element_count(const nvtxPayloadSchemaEntry_t& entry) {
  const uint64_t array = NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_TYPE(entry.flags);
  if (is_pointer(entry) || (!array && !is_text(entry.type))) return 1;
  return !array || array == NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_FIXED_SIZE ? entry.arrayOrUnionDetail : 0;
}

std::optional<MessageEntry> as_message(const nvtxPayloadSchemaEntry_t& entry, size_t offset) {
  using Form = MessageEntry::Form;
  if (entry.flags & (NVTX_PAYLOAD_ENTRY_FLAG_OFFSET_FROM_BASE | NVTX_PAYLOAD_ENTRY_FLAG_OFFSET_FROM_HERE)) return {};
  if (entry.type == NVTX_PAYLOAD_ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE && !is_pointer(entry)) {
    return MessageEntry{Form::Registered, offset, 0};
  }
  const uint64_t array = NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_TYPE(entry.flags);
  if (!is_text(entry.type) || array > NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_ZERO_TERMINATED) return {};
  const bool bounded = array != NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_ZERO_TERMINATED && entry.arrayOrUnionDetail;
  return MessageEntry{is_pointer(entry) ? Form::Pointer : Form::Embedded, offset,
                      bounded ? entry.arrayOrUnionDetail : SIZE_MAX};
}

std::optional<IntegerEntry> as_integer(const nvtxPayloadSchemaEntry_t& entry, size_t offset) {
  if (entry.flags != NVTX_PAYLOAD_ENTRY_FLAG_UNUSED || !entry.name) return {};
#define TYPE(name) case NVTX_PAYLOAD_ENTRY_TYPE_##name:
  switch (entry.type) {
    TYPE(INT) TYPE(INT32) TYPE(LONG) TYPE(LONGLONG)
    TYPE(INT64) return {{entry.name, offset, element_size(entry), true}};
    TYPE(UINT) TYPE(UINT32) TYPE(ULONG) TYPE(ULONGLONG) TYPE(UINT64)
    TYPE(SIZE) return {{entry.name, offset, element_size(entry), false}};
    default: return {};
  }
#undef TYPE
}

}  // namespace

Entries find_entries(const nvtxPayloadSchemaAttr_t& schema) {
  if (schema.type != NVTX_PAYLOAD_SCHEMA_TYPE_STATIC && schema.type != NVTX_PAYLOAD_SCHEMA_TYPE_DYNAMIC) return {};
  const bool counted = schema.fieldMask & NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES && schema.numEntries;
  const bool packed = schema.fieldMask & NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ALIGNMENT && schema.packAlign;
  // An entry with no offset of its own follows the one before it, if the size of that one is known.
  std::optional<size_t> next = 0;
  Entries found;
  bool has_message = false;
  for (size_t i = 0; counted ? i < schema.numEntries : schema.entries[i].type != NVTX_PAYLOAD_ENTRY_TYPE_INVALID; ++i) {
    const nvtxPayloadSchemaEntry_t& entry = schema.entries[i];
    const size_t size = element_size(entry), alignment = packed ? std::min(size, schema.packAlign) : size;
    std::optional<size_t> offset;
    if (entry.offset) {
      offset = entry.offset;
    } else if (next && size) {
      offset = (*next + alignment - 1) / alignment * alignment;
    }
    if (entry.flags & NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE && !std::exchange(has_message, true) && offset) {
      found.message = as_message(entry, *offset);
    }
    if (auto integer = offset && i < kMaxIntegers ? as_integer(entry, *offset) : std::nullopt) {
      found.integers.push_back(std::move(*integer));
    }
    const size_t bytes = size * element_count(entry);
    next = offset && bytes ? std::optional(*offset + bytes) : std::nullopt;
  }
  return found;
}

std::optional<int64_t> read_integer(const IntegerEntry& entry, const nvtxPayloadData_t& payload) {
  if (entry.offset > payload.size || entry.size > payload.size - entry.offset) return {};
  auto read = [&](auto value) {
    std::memcpy(&value, static_cast<const char*>(payload.payload) + entry.offset, sizeof value);
    return static_cast<int64_t>(value);
  };
  return entry.size == 8 ? read(int64_t{}) : entry.is_signed ? read(int32_t{}) : read(uint32_t{});
}

std::optional<Message> read_message(const MessageEntry& entry, const nvtxPayloadData_t& payload) {
  if (entry.offset >= payload.size) return {};
  const char* address = static_cast<const char*>(payload.payload) + entry.offset;
  const size_t room = payload.size - entry.offset;
  auto text_at = [](const char* text, size_t limit) { return Message{nullptr, {text, strnlen(text, limit)}}; };
  if (entry.form == MessageEntry::Form::Embedded) return text_at(address, std::min(entry.max_length, room));
  const char* pointer = nullptr;
  if (room >= sizeof pointer) std::memcpy(&pointer, address, sizeof pointer);
  if (!pointer) return {};
  return entry.form == MessageEntry::Form::Registered ? Message{pointer, ""} : text_at(pointer, entry.max_length);
}

}  // namespace streamprof::nvtx
