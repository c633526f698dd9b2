// A stand-in for libcupti, on NVIDIA's headers, that behaves as the real one is documented and measured to.
//
// Each thread fills its own buffer. A plain flush returns only buffers whose work has all finished, in order for each
// thread; a forced one returns them all, with zero times for unfinished work.
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "tool.h"

namespace {

constexpr CUpti_CallbackId kIds = 2048;
// Records are laid this far apart, whatever their struct, as a newer CUPTI's are longer than the reader knows.
constexpr size_t kStride = 256;

constexpr uint32_t kUnfinished = 1u << 31;

struct Buffer {
  uint8_t* data;
  size_t size;
  std::vector<uint64_t> finish_ns;
  bool sealed = false;
};

struct State {
  std::mutex mutex, delivery;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::set<CUpti_ActivityKind> kinds;
  std::map<CUpti_ActivityAttribute, uint64_t> attributes;
  std::map<std::thread::id, std::deque<Buffer>> buffers;
  std::atomic<size_t> dropped{0};
  std::atomic<CUpti_CallbackFunc> callback{nullptr};
  std::atomic<bool> enabled[CUPTI_CB_DOMAIN_SIZE][kIds] = {};
}& state = *new State;

const std::map<std::pair<int, CUpti_CallbackId>, const char*>& names = *new std::map<std::pair<int, CUpti_CallbackId>, const char*>{
#include "call_names.inc"
};

uint32_t& kind_at(uint8_t* record) { return *reinterpret_cast<uint32_t*>(record); }

void on_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  // Calls that are newer than CUPTI may come through whatever was enabled.
  const bool wanted = id >= kIds || state.enabled[domain][id];
  if (auto callback = state.callback.load(); callback && wanted) callback(nullptr, domain, id, data);
}

void on_record(const void* record, size_t size, uint64_t finish_ns) {
  std::lock_guard lock(state.mutex);
  if (!state.kinds.count(static_cast<const CUpti_Activity*>(record)->kind)) return;
  auto& own = state.buffers[std::this_thread::get_id()];
  if (own.empty() || own.back().sealed || (own.back().finish_ns.size() + 1) * kStride > own.back().size) {
    Buffer fresh{};
    size_t most;
    state.request(&fresh.data, &fresh.size, &most);
    // We were promised zeroed buffers.
    if (!fresh.data || fresh.data[0] != 0) abort();
    own.push_back(fresh);
  }
  memcpy(own.back().data + own.back().finish_ns.size() * kStride, record, size);
  if (finish_ns > now_ns()) kind_at(own.back().data + own.back().finish_ns.size() * kStride) |= kUnfinished;
  own.back().finish_ns.push_back(finish_ns);
}

const Tool tool{on_callback, on_record, [](size_t count) { state.dropped += count; }};

// Whether all of a buffer's work has finished. With `force`, it is made to look so, at the cost of its times.
bool settle(Buffer& buffer, bool force) {
  const uint64_t now = now_ns();
  for (size_t i = 0; i < buffer.finish_ns.size(); ++i) {
    if (buffer.finish_ns[i] > now && !force) return false;
    kind_at(buffer.data + i * kStride) &= ~kUnfinished;
    if (buffer.finish_ns[i] <= now) continue;
    // Kernels, copies and sets all have their times at the same place.
    auto* record = reinterpret_cast<CUpti_ActivityKernel9*>(buffer.data + i * kStride);
    record->start = record->end = 0;
  }
  return true;
}

}  // namespace

CUptiResult cuptiGetVersion(uint32_t* version) { return *version = setting("STANDIN_CUPTI", 130001), CUPTI_SUCCESS; }

CUptiResult cuptiGetResultString(CUptiResult, const char** text) { return *text = "CUPTI_ERROR", CUPTI_SUCCESS; }

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void*) {
  if (int error = setting("STANDIN_SUBSCRIBE_ERROR", 0)) return static_cast<CUptiResult>(error);
  if (state.callback) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  state.callback = callback;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&state);
  standin_attach(&tool);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) {
  state.callback = nullptr;
  for (auto& domain : state.enabled) {
    for (auto& flag : domain) flag = false;
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  return state.enabled[domain][id] = on, CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  auto found = names.find({domain, id});
  *name = found == names.end() ? nullptr : found->second;
  return *name ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t* device) { return *device = context->device, CUPTI_SUCCESS; }

CUptiResult cuptiGetContextId(CUcontext, uint32_t* id) { return *id = kContextId, CUPTI_SUCCESS; }

CUptiResult cuptiGetStreamIdEx(CUcontext, CUstream stream, uint8_t, uint32_t* id) {
  return *id = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(stream)), CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType) { return CUPTI_SUCCESS; }

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t* size, void* value) {
  return memcpy(&state.attributes[attribute], value, *size), CUPTI_SUCCESS;
}

extern "C" uint64_t standin_attribute(CUpti_ActivityAttribute attribute) { return state.attributes[attribute]; }

CUptiResult cuptiActivityConfigureUnifiedMemoryCounter(CUpti_ActivityUnifiedMemoryCounterConfig*, uint32_t) {
  int count;
  if (cuDeviceGetCount(&count) != CUDA_SUCCESS) return CUPTI_ERROR_NOT_INITIALIZED;
  return static_cast<CUptiResult>(setting("STANDIN_UNIFIED_ERROR", 0));
}

CUptiResult cuptiActivityEnableAndDump(CUpti_ActivityKind kind) {
  cuptiActivityEnable(kind);
  const CUpti_ActivityContext2 context{CUPTI_ACTIVITY_KIND_CONTEXT, kContextId};
  const CUpti_ActivityStream stream{CUPTI_ACTIVITY_KIND_STREAM, kContextId, 7};
  on_record(&context, sizeof context, 0);
  on_record(&stream, sizeof stream, 0);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  std::lock_guard lock(state.mutex);
  state.request = request;
  state.complete = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  if (int error = setting("STANDIN_ENABLE_ERROR", 0)) return static_cast<CUptiResult>(error);
  std::lock_guard lock(state.mutex);
  return state.kinds.insert(kind), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  std::lock_guard lock(state.mutex);
  return state.kinds.erase(kind), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  std::lock_guard delivering(state.delivery);
  std::vector<Buffer> ready;
  {
    std::lock_guard lock(state.mutex);
    for (auto& [thread, own] : state.buffers) {
      if (!own.empty()) own.back().sealed = true;
      for (; !own.empty() && settle(own.front(), flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); own.pop_front()) {
        ready.push_back(std::move(own.front()));
      }
    }
  }
  for (auto& buffer : ready) state.complete(nullptr, 0, buffer.data, buffer.size, buffer.finish_ns.size() * kStride);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid, CUpti_Activity** record) {
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + kStride : buffer;
  if (next >= buffer + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  if (kind_at(next) == 0 || kind_at(next) & kUnfinished) return CUPTI_ERROR_INVALID_KIND;
  return *record = reinterpret_cast<CUpti_Activity*>(next), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  return *dropped = state.dropped.exchange(0), CUPTI_SUCCESS;
}
