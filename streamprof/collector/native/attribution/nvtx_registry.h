#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_set>

#include "attribution/nvtx_payloads.h"

namespace streamprof {

// The strings, domains and payload schemas that the program has registered with NVTX. They are kept for the life of the
// process, because the program keeps their handles. The RangeTracker's mutex guards them.
class NvtxRegistry {
 public:
  // Registers a string or a domain's name. Its handle is the address of the stored copy.
  const std::string* register_string(std::string text) noexcept;

  // A null handle gives the empty string, which is the name of the default domain.
  const std::string* string_of(const void* handle) const {
    return handle ? static_cast<const std::string*>(handle) : &empty_;
  }

  // Returns the schema's id, or 0 if it cannot be stored.
  uint64_t register_schema(const void* domain, const nvtxPayloadSchemaAttr_t* schema) noexcept;

  // Returns the entry that a schema marks as the event's message. If none can be read, it returns the schema's name.
  nvtx::Message message_in(const nvtx::Payloads& payloads) const;

  // Calls `visit` with the name and the value of each whole number in the payloads. The mutex is held meanwhile.
  void for_each_integer(const nvtx::Payloads& payloads,
                        const std::function<void(std::string_view, int64_t)>& visit) const;

 private:
  struct Schema {
    std::string name;
    nvtx::Entries entries;
  };

  // Returns null if the payload cannot be read. Call with the mutex held.
  const Schema* schema_of(const void* domain, const nvtxPayloadData_t& payload) const;

  const std::string empty_, too_many_ = "(too many registered strings)";
  std::unordered_set<std::string> strings_;
  std::map<std::pair<const void*, uint64_t>, Schema> schemas_;  // By domain and id.
};

}  // namespace streamprof
