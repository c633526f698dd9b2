// Finds a range's name and its numbers in the structured payloads of NVTX's payload extension.
#pragma once

#ifndef NVTX_NO_IMPL
#define NVTX_NO_IMPL
#endif
#include <nvtx3/nvToolsExtPayload.h>

#include <optional>
#include <string>
#include <vector>

namespace streamprof::nvtx {

// The payloads that were passed to one NVTX call.
struct Payloads {
  const void* domain;
  const nvtxPayloadData_t* data;
  size_t count;
};

// An event's message: either the handle of a registered string, or the text itself.
struct Message {
  const void* registered = nullptr;
  std::string text;
};

// Where a payload holds its message, and in which form.
struct MessageEntry {
  enum class Form { Registered, Pointer, Embedded } form;
  size_t offset;
  size_t max_length;  // Applies to text that is not a registered string.
};

// Where a payload holds a whole number of 4 or 8 bytes.
struct IntegerEntry {
  std::string name;
  size_t offset, size;
  bool is_signed;
};

// The entries of a schema that we can read.
struct Entries {
  std::optional<MessageEntry> message;  // The one that it marks as the event's message.
  std::vector<IntegerEntry> integers;
};

Entries find_entries(const nvtxPayloadSchemaAttr_t& schema);

// Returns nothing if the payload is too short.
std::optional<int64_t> read_integer(const IntegerEntry& entry, const nvtxPayloadData_t& payload);

// Returns nothing if the payload is too short or holds a null pointer.
std::optional<Message> read_message(const MessageEntry& entry, const nvtxPayloadData_t& payload);

}  // namespace streamprof::nvtx
