// A stand-in for libcupti, on NVIDIA's headers, that behaves as the real one is documented and measured to.
//
// Each thread fills its own buffers, unless asked to share. A plain flush returns only buffers whose work has all
// finished, in order; a forced one returns them all, with zero times for unfinished work. In a thread's own buffers,
// records behind an unfinished one look unfinished too. The environment makes it misbehave:
//
//   STANDIN_CUPTI=22             its version, and so the length of its records
//   STANDIN_LATE=SEED            buffers come back on another thread, after the flush, and in any order
//   STANDIN_FAIL=NAME            that function fails, with STANDIN_ERROR or else CUPTI_ERROR_UNKNOWN
//   STANDIN_BUFFER_RECORDS=N     a buffer is full after so many records
//   STANDIN_AMEND=1              kernels end a nanosecond later when returned than they seemed to before
//   STANDIN_EAGER=1              another thread launches a kernel the moment that kernels are turned on
//   STANDIN_SPOIL=1              the last record of each buffer is returned unfinished
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tool.h"

namespace {

constexpr CUpti_CallbackId kIds = 2048;
constexpr uint32_t kUnfinished = 1u << 31;

// A copy in a folder collector/cupti passes for the one that streamprof ships, whatever the others are made to be.
int version() {
  Dl_info own;
  dladdr(reinterpret_cast<void*>(version), &own);
  return strstr(own.dli_fname, "/collector/cupti/") ? 130501 : setting("STANDIN_CUPTI", 130501);
}

struct Buffer {
  uint8_t* data;
  size_t size;
  size_t used = 0;
  std::vector<std::pair<uint8_t*, uint64_t>> records;  // Each with the time at which it finishes.
  size_t settled = 0;
  bool sealed = false;
};

struct State {
  std::mutex mutex, delivery;
  std::atomic<CUpti_BuffersCallbackRequestFunc> request{nullptr};
  std::atomic<CUpti_BuffersCallbackCompleteFunc> complete{nullptr};
  std::set<CUpti_ActivityKind> kinds;
  std::map<CUpti_ActivityAttribute, uint64_t> attributes;
  std::map<std::thread::id, std::deque<Buffer>> buffers;
  std::atomic<bool> kernels_on{false}, has_traced_whole_graphs{false};
  std::atomic<size_t> dropped{0};
  std::atomic<int> finalized{0}, requests{0}, races{0}, forced{0}, flushes{0};
  std::atomic<CUpti_CallbackFunc> callback{nullptr};
  std::atomic<bool> enabled[CUPTI_CB_DOMAIN_SIZE][kIds] = {};
  std::mt19937 random{static_cast<unsigned>(setting("STANDIN_LATE", 0))};
  const int late_seed = setting("STANDIN_LATE", 0);
  const size_t most_records = setting("STANDIN_BUFFER_RECORDS", 1 << 30);
  const bool spoils = setting("STANDIN_SPOIL", 0);
  const bool amends = setting("STANDIN_AMEND", 0);
  // Records only grow at the end. Those of 12.4 are the structs that the driver fills in.
  const size_t growth = version() == 22 ? 0 : 48;
  const std::string failing = getenv("STANDIN_FAIL") ? getenv("STANDIN_FAIL") : "";
}& state = *new State;

thread_local bool in_exit_callback = false;
// A launch that began while kernels were on leaves its record, even if they are turned off meanwhile.
thread_local bool call_began_traced = false;

CUptiResult fail(int error) { return static_cast<CUptiResult>(error); }

#define MAY_FAIL \
  if (state.failing == __func__) return fail(setting("STANDIN_ERROR", CUPTI_ERROR_UNKNOWN))

const std::map<std::pair<int, CUpti_CallbackId>, const char*>& names = *new std::map<std::pair<int, CUpti_CallbackId>, const char*>{
#include "call_names.inc"
};

size_t struct_size(uint32_t kind) {
  switch (kind & ~kUnfinished) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: return sizeof(CUpti_ActivityKernel9);
    case CUPTI_ACTIVITY_KIND_MEMCPY: return sizeof(CUpti_ActivityMemcpy5);
    case CUPTI_ACTIVITY_KIND_MEMCPY2: return sizeof(CUpti_ActivityMemcpyPtoP4);
    case CUPTI_ACTIVITY_KIND_MEMSET: return sizeof(CUpti_ActivityMemset4);
    case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION: return sizeof(CUpti_ActivitySynchronization);
    case CUPTI_ACTIVITY_KIND_OVERHEAD: return sizeof(CUpti_ActivityOverhead3);
    case CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER: return sizeof(CUpti_ActivityUnifiedMemoryCounter2);
    case CUPTI_ACTIVITY_KIND_MEMORY2: return sizeof(CUpti_ActivityMemory3);
    case CUPTI_ACTIVITY_KIND_MEMORY_POOL: return sizeof(CUpti_ActivityMemoryPool2);
    case CUPTI_ACTIVITY_KIND_CONTEXT: return sizeof(CUpti_ActivityContext2);
    case CUPTI_ACTIVITY_KIND_STREAM: return sizeof(CUpti_ActivityStream);
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE: return sizeof(CUpti_ActivityGraphTrace2);
    default: return 24;
  }
}

size_t record_size(uint32_t kind) { return (struct_size(kind) + 7) / 8 * 8 + state.growth; }

// Work takes its time whatever happens to CUPTI's clock.
uint64_t steady_ns() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

uint32_t& kind_at(uint8_t* record) { return *reinterpret_cast<uint32_t*>(record); }

bool shares_buffers() {
  const auto chosen = state.attributes.find(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER);
  return chosen != state.attributes.end() && !chosen->second;
}

void on_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  // Calls that are newer than CUPTI may come through whatever was enabled.
  const bool wanted = id >= kIds || state.enabled[domain][id];
  const bool of_api = domain == CUPTI_CB_DOMAIN_RUNTIME_API || domain == CUPTI_CB_DOMAIN_DRIVER_API;
  in_exit_callback = of_api && static_cast<const CUpti_CallbackData*>(data)->callbackSite == CUPTI_API_EXIT;
  const int finalized = state.finalized;
  if (auto callback = state.callback.load(); callback && wanted) callback(nullptr, domain, id, data);
  // The real one crashes if it was finalized and attached again meanwhile.
  if (of_api && wanted && state.finalized != finalized && state.callback) ++state.races;
  if (of_api) call_began_traced = !in_exit_callback && state.kernels_on;
  in_exit_callback = false;
}

void on_record(const void* record, size_t size, uint64_t finish_ns) {
  const auto kind = static_cast<const CUpti_Activity*>(record)->kind;
  std::lock_guard lock(state.mutex);
  const bool straggles = kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && call_began_traced && state.request;
  if (!straggles && (kind < CUPTI_ACTIVITY_KIND_COUNT ? !state.kinds.count(kind) : state.kinds.empty())) return;
  auto& own = state.buffers[shares_buffers() ? std::thread::id() : std::this_thread::get_id()];
  if (own.empty() || own.back().sealed || own.back().used + record_size(kind) > own.back().size ||
      own.back().records.size() == state.most_records) {
    Buffer fresh{};
    size_t most;
    state.request.load()(&fresh.data, &fresh.size, &most);
    ++state.requests;
    // We were promised zeroed buffers.
    if (!fresh.data || fresh.data[0] != 0) abort();
    own.push_back(fresh);
  }
  uint8_t* place = own.back().data + own.back().used;
  memset(place, 0xA5, record_size(kind));
  memcpy(place, record, size);
  const int64_t left_ns = finish_ns - now_ns();
  if (left_ns > 0) kind_at(place) |= kUnfinished;
  own.back().used += record_size(kind);
  own.back().records.emplace_back(place, left_ns > 0 ? steady_ns() + left_ns : 0);
}

GraphTracing graph_tracing() {
  if (!state.has_traced_whole_graphs) return GraphTracing::Nodes;
  std::lock_guard lock(state.mutex);
  const bool on = state.kinds.count(CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
  if (version() >= 130500) return on ? GraphTracing::Whole : GraphTracing::NoLongerWhole;
  return on ? GraphTracing::WholeOrCrash : GraphTracing::Nodes;
}

const Tool tool{on_callback, on_record, [](size_t count) { state.dropped += count; }, graph_tracing};

// Whether all of a buffer's work has finished. With `force`, it is made to look so, at the cost of its times.
bool settle(Buffer& buffer, bool force) {
  for (const uint64_t now = steady_ns(); buffer.settled < buffer.records.size(); ++buffer.settled) {
    const auto [place, finish_ns] = buffer.records[buffer.settled];
    if (finish_ns > now && !force) return false;
    kind_at(place) &= ~kUnfinished;
    if (finish_ns <= now) continue;
    // Kernels, copies and sets all have their times at the same place.
    auto clear = [](auto* record) { record->start = record->end = 0; };
    kind_at(place) == CUPTI_ACTIVITY_KIND_GRAPH_TRACE ? clear(reinterpret_cast<CUpti_ActivityGraphTrace2*>(place))
                                                      : clear(reinterpret_cast<CUpti_ActivityKernel9*>(place));
  }
  return true;
}

void amend(Buffer& buffer) {
  for (auto [place, finish_ns] : buffer.records) {
    if (kind_at(place) == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) ++reinterpret_cast<CUpti_ActivityKernel9*>(place)->end;
  }
}

void deliver(const std::vector<Buffer>& ready) {
  for (auto& buffer : ready) state.complete.load()(nullptr, 0, buffer.data, buffer.size, buffer.used);
}

void deliver_late(std::vector<Buffer> ready) {
  std::shuffle(ready.begin(), ready.end(), state.random);
  std::thread([ready = std::move(ready), delay = std::chrono::microseconds(state.random() % 20'000)] {
    std::this_thread::sleep_for(delay);
    deliver(ready);
  }).detach();
}

// Takes a while, in which a launch would have harmed the real one.
void stay_exposed() {
  const uint32_t before = standin_submitted();
  std::this_thread::sleep_for(std::chrono::milliseconds(3));
  state.races += standin_submitted() != before;
}

void switch_kind(CUpti_ActivityKind kind, bool on) {
  if (kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) return;
  if (version() < 130001) stay_exposed();
  state.kernels_on = on;
}

void enable_all(bool on) {
  for (auto& domain : state.enabled) {
    for (auto& flag : domain) flag = on;
  }
}

void forget_subscriber() {
  state.callback = nullptr;
  enable_all(false);
}

}  // namespace

CUptiResult cuptiGetVersion(uint32_t* out) {
  MAY_FAIL;
  return *out = version(), CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t* timestamp) {
  MAY_FAIL;
  return *timestamp = now_ns(), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  MAY_FAIL;
  // Older versions give times of zero.
  return standin_set_clock(version() >= 130100 ? clock : [] { return uint64_t{0}; }), CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult, const char** text) { return *text = "CUPTI_ERROR", CUPTI_SUCCESS; }

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void*) {
  MAY_FAIL;
  if (int error = setting("STANDIN_SUBSCRIBE_ERROR", 0)) return fail(error);
  if (state.callback || !standin_attach(&tool)) return fail(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
  state.callback = callback;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&state);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void*,
                              CUpti_SubscriberParams* params) {
  const CUptiResult result = cuptiSubscribe(handle, callback, nullptr);
  const char* holder = getenv("STANDIN_HOLDER");
  if (result && holder) strncpy(params->oldSubscriberName, holder, params->oldSubscriberSize);
  return result;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) {
  MAY_FAIL;
  return forget_subscriber(), CUPTI_SUCCESS;
}

extern "C" CUptiResult standin_finalize();

CUptiResult cuptiFinalize() {
  MAY_FAIL;
  // The only place where the header allows it while the program runs.
  if (!in_exit_callback) abort();
  return standin_finalize();
}

// As a tool does that has itself stopped the program's work.
CUptiResult standin_finalize() {
  const int flushes = state.flushes;
  if (!in_exit_callback) std::this_thread::sleep_for(std::chrono::milliseconds(25));
  state.races += state.flushes != flushes;
  forget_subscriber();
  standin_detach(&tool);
  stay_exposed();
  std::lock_guard lock(state.mutex);
  state.kinds.clear();
  state.kernels_on = state.has_traced_whole_graphs = false;
  state.buffers.clear();
  state.request = nullptr;
  ++state.finalized;
  standin_set_next_correlation_id(1);
  return CUPTI_SUCCESS;
}

extern "C" int standin_finalized() { return state.finalized; }

// As a launch does that overlaps the disabling of its kind, and writes its record after the last flush.
extern "C" void standin_straggle() {
  CUpti_ActivityMemset4 record{CUPTI_ACTIVITY_KIND_MEMSET};
  record.start = record.end = now_ns();
  cuptiActivityEnable(record.kind);
  on_record(&record, sizeof record, 0);
  cuptiActivityDisable(record.kind);
}

extern "C" int standin_races() { return state.races; }

extern "C" int standin_forced_flushes() { return state.forced; }

extern "C" int standin_buffers_requested() { return state.requests; }

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  MAY_FAIL;
  return state.enabled[domain][id] = on, CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain) {
  MAY_FAIL;
  for (auto& flag : state.enabled[domain]) flag = on;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableAllDomains(uint32_t on, CUpti_SubscriberHandle) {
  MAY_FAIL;
  return enable_all(on), CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  MAY_FAIL;
  auto found = names.find({domain, id});
  *name = found == names.end() ? nullptr : found->second;
  return *name ? CUPTI_SUCCESS : fail(CUPTI_ERROR_INVALID_PARAMETER);
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t* device) {
  MAY_FAIL;
  return *device = context->device, CUPTI_SUCCESS;
}

CUptiResult cuptiGetContextId(CUcontext, uint32_t* id) {
  MAY_FAIL;
  return *id = kContextId, CUPTI_SUCCESS;
}

CUptiResult cuptiGetStreamIdEx(CUcontext, CUstream stream, uint8_t, uint32_t* id) {
  MAY_FAIL;
  return *id = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(stream)), CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t* id) {
  MAY_FAIL;
  return node ? (*id = node->id, CUPTI_SUCCESS) : fail(CUPTI_ERROR_INVALID_PARAMETER);
}

CUptiResult cuptiGetGraphExecId(CUgraphExec executable, uint32_t* id) {
  MAY_FAIL;
  return *id = executable->id, CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType) {
  MAY_FAIL;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t* size, void* value) {
  MAY_FAIL;
  std::lock_guard lock(state.mutex);
  return memcpy(&state.attributes[attribute], value, *size), CUPTI_SUCCESS;
}

extern "C" uint64_t standin_attribute(CUpti_ActivityAttribute attribute) { return state.attributes[attribute]; }

CUptiResult cuptiActivityConfigureUnifiedMemoryCounter(CUpti_ActivityUnifiedMemoryCounterConfig*, uint32_t) {
  MAY_FAIL;
  int count;
  return cuDeviceGetCount(&count) == CUDA_SUCCESS ? CUPTI_SUCCESS : fail(CUPTI_ERROR_NOT_INITIALIZED);
}

CUptiResult cuptiActivityEnableAndDump(CUpti_ActivityKind kind) {
  MAY_FAIL;
  cuptiActivityEnable(kind);
  if (!standin_has_context()) return CUPTI_SUCCESS;
  const CUpti_ActivityContext2 context{CUPTI_ACTIVITY_KIND_CONTEXT, kContextId};
  const CUpti_ActivityStream stream{CUPTI_ACTIVITY_KIND_STREAM, kContextId, 7};
  on_record(&context, sizeof context, 0);
  on_record(&stream, sizeof stream, 0);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  MAY_FAIL;
  std::lock_guard lock(state.mutex);
  state.request = request;
  state.complete = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  MAY_FAIL;
  if (int error = setting("STANDIN_ENABLE_ERROR", 0)) return fail(error);
  switch_kind(kind, true);
  {
    std::lock_guard lock(state.mutex);
    state.kinds.insert(kind);
    if (kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) state.has_traced_whole_graphs = true;
  }
  if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && setting("STANDIN_EAGER", 0)) {
    std::thread(standin_launch, "eager", 1, 10, 7).join();
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  MAY_FAIL;
  switch_kind(kind, false);
  std::lock_guard lock(state.mutex);
  return state.kinds.erase(kind), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  MAY_FAIL;
  ++state.flushes;
  state.forced += (flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) != 0;
  std::lock_guard delivering(state.delivery);
  std::vector<Buffer> ready;
  {
    std::lock_guard lock(state.mutex);
    for (auto& [thread, own] : state.buffers) {
      // A shared buffer that cannot be returned goes on being filled.
      if (!own.empty() && !shares_buffers()) own.back().sealed = true;
      for (; !own.empty() && settle(own.front(), flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); own.pop_front()) {
        if (state.amends) amend(own.front());
        if (state.spoils) kind_at(own.front().records.back().first) |= kUnfinished;
        ready.push_back(std::move(own.front()));
      }
      for (auto held = own.begin(); shares_buffers() && held != own.end(); ++held) settle(*held, false);
    }
  }
  state.late_seed && !ready.empty() ? deliver_late(std::move(ready)) : deliver(ready);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid, CUpti_Activity** record) {
  MAY_FAIL;
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + record_size((*record)->kind) : buffer;
  if (next >= buffer + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  if (kind_at(next) == 0 || kind_at(next) & kUnfinished) return CUPTI_ERROR_INVALID_KIND;
  return *record = reinterpret_cast<CUpti_Activity*>(next), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  MAY_FAIL;
  return *dropped = state.dropped.exchange(0), CUPTI_SUCCESS;
}
