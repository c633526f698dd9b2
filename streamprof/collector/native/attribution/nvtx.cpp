// Implements NVTX's functions. Each library that uses NVTX hands its function table to the library that
// NVTX_INJECTION64_PATH names. Getting ranges through CUPTI instead would lose those that open before CUDA starts.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

#include <string>

#include "collectives/nccl_ranges.h"
#include "collector.h"

namespace streamprof {
namespace {

// The oldest version of the payload extension that lays schemas out as our headers do. NCCL is built with it.
constexpr uint16_t kOldestPayloadVersion = 0x0103;

const std::string* named(const void* handle) { return collector().nvtx.string_of(handle); }

std::string text(const char* message) { return message ? message : ""; }

// Encodes the message as UTF-8, whatever the locale.
std::string text(const wchar_t* message) {
  std::string out;
  for (; message && *message; ++message) {
    const auto code = static_cast<uint32_t>(*message);
    const int tail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    out += static_cast<char>((tail ? 0xFF80 >> tail : 0) | code >> 6 * tail);
    for (int i = tail - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
  }
  return out;
}

std::string text(const nvtx::Payloads& payloads) {
  const nvtx::Message message = collector().nvtx.message_in(payloads);
  return message.registered ? *named(message.registered) : message.text;
}

std::string text(const nvtxEventAttributes_t* event) {
  switch (event ? event->messageType : NVTX_MESSAGE_UNKNOWN) {
    case NVTX_MESSAGE_TYPE_ASCII: return text(event->message.ascii);
    case NVTX_MESSAGE_TYPE_UNICODE: return text(event->message.unicode);
    case NVTX_MESSAGE_TYPE_REGISTERED: return *named(event->message.registered);
    default: return "";
  }
}

nvtx::Payloads payloads_of(const void* domain, const nvtxEventAttributes_t* event) {
  if (!event || event->payloadType != NVTX_PAYLOAD_TYPE_EXT || event->reserved0 <= 0) return {};
  return {named(domain), reinterpret_cast<const nvtxPayloadData_t*>(event->payload.ullValue), size_t(event->reserved0)};
}
nvtx::Payloads payloads_of(const void*, const nvtx::Payloads& payloads) { return payloads; }
nvtx::Payloads payloads_of(const void*, const void*) { return {}; }

// The templates below serve the narrow, wide and attribute forms of each call. If there is no memory to copy a name,
// the name is left empty.
template <class Message>
std::string name_of(Message message) noexcept {
  try {
    return text(message);
  } catch (const std::bad_alloc&) {
    return "";
  }
}

template <class Message>
void mark_in(const void* domain, Message message) {
  collector().ranges.mark(named(domain), name_of(message));
}

template <class Message>
nvtxRangeId_t start_in(const void* domain, Message message) {
  return collector().ranges.start(named(domain), name_of(message));
}

template <class Message>
int push_in(const void* domain, Message message) {
  const std::string name = name_of(message);
  if (nccl::is_domain(*named(domain))) nccl::on_push(name, payloads_of(domain, message));
  return collector().ranges.push(named(domain), name);
}

template <class Message>
const void* register_in(const void*, Message message) {
  return collector().nvtx.register_string(name_of(message));
}

int pop_with_payloads(const void* domain, const nvtxPayloadData_t* data, size_t count) {
  if (nccl::is_domain(*named(domain))) nccl::on_pop({named(domain), data, count});
  return collector().ranges.pop(named(domain));
}

int pop_in(const void* domain) { return pop_with_payloads(domain, nullptr, 0); }

void end_in(const void*, nvtxRangeId_t id) { collector().ranges.close(id); }

// Calls a function with the default domain.
template <auto function, class... Arguments>
auto in_default(Arguments... arguments) { return function(nullptr, arguments...); }

class Table {
 public:
  Table(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module) {
    if (!callbacks.GetModuleFunctionTable(module, &slots_, &size_)) size_ = 0;
  }

  template <class Function>
  void set(unsigned id, Function* function) {
    if (id < size_ && slots_[id]) *slots_[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  }

  template <class Message>
  void set_forms(unsigned mark, unsigned start, unsigned push) {
    set(mark, in_default<mark_in<Message>, Message>);
    set(start, in_default<start_in<Message>, Message>);
    set(push, in_default<push_in<Message>, Message>);
  }

 private:
  NvtxFunctionTable slots_ = nullptr;
  unsigned size_ = 0;
};

void fill_tables(const NvtxExportTableCallbacks& callbacks) {
  using Attributes = const nvtxEventAttributes_t*;
  Table core(callbacks, NVTX_CB_MODULE_CORE);
  core.set_forms<Attributes>(NVTX_CBID_CORE_MarkEx, NVTX_CBID_CORE_RangeStartEx, NVTX_CBID_CORE_RangePushEx);
  core.set_forms<const char*>(NVTX_CBID_CORE_MarkA, NVTX_CBID_CORE_RangeStartA, NVTX_CBID_CORE_RangePushA);
  core.set_forms<const wchar_t*>(NVTX_CBID_CORE_MarkW, NVTX_CBID_CORE_RangeStartW, NVTX_CBID_CORE_RangePushW);
  core.set(NVTX_CBID_CORE_RangeEnd, in_default<end_in, nvtxRangeId_t>);
  core.set(NVTX_CBID_CORE_RangePop, in_default<pop_in>);

  Table domains(callbacks, NVTX_CB_MODULE_CORE2);
  domains.set(NVTX_CBID_CORE2_DomainMarkEx, mark_in<Attributes>);
  domains.set(NVTX_CBID_CORE2_DomainRangeStartEx, start_in<Attributes>);
  domains.set(NVTX_CBID_CORE2_DomainRangeEnd, end_in);
  domains.set(NVTX_CBID_CORE2_DomainRangePushEx, push_in<Attributes>);
  domains.set(NVTX_CBID_CORE2_DomainRangePop, pop_in);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringA, register_in<const char*>);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringW, register_in<const wchar_t*>);
  domains.set(NVTX_CBID_CORE2_DomainCreateA, in_default<register_in<const char*>, const char*>);
  domains.set(NVTX_CBID_CORE2_DomainCreateW, in_default<register_in<const wchar_t*>, const wchar_t*>);
}

// These are the payload extension's forms of the same calls. They share their ranges with the plain forms, because NCCL
// pushes with one form and pops with the other.
template <auto function>
auto with_payloads(const void* domain, const nvtxPayloadData_t* data, size_t count) {
  return function(domain, nvtx::Payloads{named(domain), data, count});
}
void end_with_payloads(const void* domain, nvtxRangeId_t id, const nvtxPayloadData_t*, size_t) { end_in(domain, id); }
uint8_t is_enabled(const void*) { return 1; }
uint64_t register_schema(const void* domain, const nvtxPayloadSchemaAttr_t* schema) {
  return collector().nvtx.register_schema(named(domain), schema);
}

void fill_payload_table(const nvtxExtModuleInfo_t& module) {
  const nvtxExtModuleSegment_t& segment = module.segments[0];
  auto set = [&](size_t id, auto* function) {
    if (id < segment.slotCount) segment.functionSlots[id] = reinterpret_cast<intptr_t>(function);
  };
  set(NVTX3EXT_CBID_nvtxMarkPayload, with_payloads<mark_in<nvtx::Payloads>>);
  set(NVTX3EXT_CBID_nvtxRangePushPayload, with_payloads<push_in<nvtx::Payloads>>);
  set(NVTX3EXT_CBID_nvtxRangePopPayload, pop_with_payloads);
  set(NVTX3EXT_CBID_nvtxRangeStartPayload, with_payloads<start_in<nvtx::Payloads>>);
  set(NVTX3EXT_CBID_nvtxRangeEndPayload, end_with_payloads);
  // A library may ask this first, and emit nothing if no tool answers.
  set(NVTX3EXT_CBID_nvtxDomainIsEnabled, is_enabled);
  // Another version of the extension may lay its schemas out differently.
  if (kOldestPayloadVersion <= module.compatId && module.compatId <= NVTX_EXT_PAYLOAD_COMPATID) {
    set(NVTX3EXT_CBID_nvtxPayloadSchemaRegister, register_schema);
  }
}

}  // namespace
}  // namespace streamprof

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
  auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS));
  if (!callbacks) return 0;
  streamprof::fill_tables(*callbacks);
  return 1;
}

// Called once for each extension that a library uses. NVTX turns the functions that are not set into no-ops.
// The attribute is needed because NVTX's headers give the argument's type hidden visibility, which this would inherit.
extern "C" [[gnu::visibility("default")]] int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t* module) {
  const bool of_payloads = module->moduleId == NVTX_EXT_PAYLOAD_MODULEID && module->segmentsCount > 0;
  if (of_payloads) streamprof::fill_payload_table(*module);
  return 1;
}
