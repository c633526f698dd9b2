#include "attribution/nvtx_registry.h"

#include "collector.h"

namespace streamprof {
namespace {

constexpr size_t kMaxStrings = 100'000;
constexpr size_t kMaxSchemas = 10'000;

}  // namespace

const std::string* NvtxRegistry::register_string(std::string text) noexcept try {
  if (collector().process.is_forked_child()) return &empty_;
  std::lock_guard lock(collector().ranges.mutex());
  return strings_.size() < kMaxStrings || strings_.count(text) ? &*strings_.insert(std::move(text)).first : &too_many_;
} catch (const std::bad_alloc&) {
  return &empty_;
}

uint64_t NvtxRegistry::register_schema(const void* domain, const nvtxPayloadSchemaAttr_t* given) noexcept try {
  if (!given || !given->entries || collector().process.is_forked_child()) return 0;
  const bool has_name = given->fieldMask & NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NAME && given->name;
  Schema schema{has_name ? given->name : "", nvtx::find_entries(*given)};
  std::lock_guard lock(collector().ranges.mutex());
  if (schemas_.size() >= kMaxSchemas) return 0;
  const bool has_id = given->fieldMask & NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID && given->schemaId;
  const uint64_t id = has_id ? given->schemaId : NVTX_PAYLOAD_SCHEMA_ID_DYNAMIC_START + schemas_.size();
  schemas_[{domain, id}] = std::move(schema);
  return id;
} catch (const std::bad_alloc&) {
  return 0;
}

nvtx::Message NvtxRegistry::message_in(const nvtx::Payloads& payloads) const {
  if (!payloads.data || collector().process.is_forked_child()) return {};
  std::lock_guard lock(collector().ranges.mutex());
  nvtx::Message fallback;
  // If several payloads have a message, the last one is used.
  for (size_t i = payloads.count; i-- > 0;) {
    const nvtxPayloadData_t& payload = payloads.data[i];
    const Schema* schema = schema_of(payloads.domain, payload);
    if (!schema) continue;
    const auto& entry = schema->entries.message;
    if (auto message = entry ? nvtx::read_message(*entry, payload) : std::nullopt) return *message;
    if (fallback.text.empty()) fallback.text = schema->name;
  }
  return fallback;
}

void NvtxRegistry::for_each_integer(const nvtx::Payloads& payloads,
                                    const std::function<void(std::string_view, int64_t)>& visit) const {
  if (!payloads.data) return;
  std::lock_guard lock(collector().ranges.mutex());
  for (size_t i = 0; i < payloads.count; ++i) {
    const Schema* schema = schema_of(payloads.domain, payloads.data[i]);
    if (!schema) continue;
    for (const nvtx::IntegerEntry& entry : schema->entries.integers) {
      if (const auto value = nvtx::read_integer(entry, payloads.data[i])) visit(entry.name, *value);
    }
  }
}

const NvtxRegistry::Schema* NvtxRegistry::schema_of(const void* domain, const nvtxPayloadData_t& payload) const {
  const auto found = schemas_.find({domain, payload.schemaId});
  return found != schemas_.end() && payload.payload ? &found->second : nullptr;
}

}  // namespace streamprof
