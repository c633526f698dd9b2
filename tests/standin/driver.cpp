// A stand-in for libcuda.so.1. It has enough of the driver API for examples/frame_loop.py, and standin_* functions
// that act out runtime calls. Work takes time on a pretend stream, and computes nothing.
#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include "tool.h"

namespace {

constexpr auto kRuntime = CUPTI_CB_DOMAIN_RUNTIME_API;
constexpr auto kDriver = CUPTI_CB_DOMAIN_DRIVER_API;

std::atomic<const Tool*> tool{nullptr};
std::atomic<uint64_t (*)()> tools_clock{nullptr};
std::atomic<bool> initialised{false}, has_context{false};
std::atomic<uint32_t> last_correlation{0}, submitted{0};
thread_local uint32_t correlation = 0;
thread_local bool in_call = false;
CUctx_st context{0};
std::mutex mutex;
auto& stream_ends = *new std::map<uint32_t, uint64_t>;

// Runs the body between its callbacks. A call inside another shares its correlation id.
template <class Body>
CUresult call(CUpti_CallbackDomain domain, CUpti_CallbackId id, Body body, int result = 0, const char* symbol = nullptr,
              const void* arguments = nullptr) {
  const bool outermost = !std::exchange(in_call, true);
  if (outermost) correlation = ++last_correlation;
  uint64_t scratch = 0;
  CUpti_CallbackData data{CUPTI_API_ENTER, "", arguments, nullptr, symbol, &context, kContextId, &scratch, correlation};
  if (auto* t = tool.load()) t->callback(domain, id, &data);
  body();
  data.callbackSite = CUPTI_API_EXIT;
  data.functionReturnValue = &result;
  if (auto* t = tool.load()) t->callback(domain, id, &data);
  if (outermost) correlation = 0, in_call = false;
  return static_cast<CUresult>(result);
}

void resource(CUpti_CallbackId id, CUstream stream = nullptr, void* descriptor = nullptr) {
  CUpti_ResourceData data{&context, {stream}, descriptor};
  if (auto* t = tool.load()) t->callback(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
}

struct Node : CUgraphNode_st {
  std::function<void(uint64_t node_id)> run;
};

// A graph or an executable graph. A node's id has its graph's id in the top half.
struct Graph : CUgraphExec_st {
  Graph() : CUgraphExec_st{++last_id} {}

  std::deque<Node> nodes;
  bool can_be_traced_whole = false;
  static inline std::atomic<uint32_t> last_id{100};
};

thread_local Graph* capturing = nullptr;
// While this is set, work gives no record of its own, and only adds to this one's times.
thread_local CUpti_ActivityGraphTrace2* whole_graph = nullptr;

GraphTracing graph_tracing() {
  auto* t = tool.load();
  return t ? t->graph_tracing() : GraphTracing::Nodes;
}

void announce(CUpti_CallbackId id, Node& node, Node* original = nullptr) {
  CUpti_GraphData data{};
  data.node = &node, data.originalNode = original;
  resource(id, nullptr, &data);
}

Node& add_node(Graph& graph, std::function<void(uint64_t)> run) {
  Node& node = graph.nodes.emplace_back(Node{{(uint64_t{graph.id} << 32) + graph.nodes.size()}, std::move(run)});
  announce(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, node);
  return node;
}

// Queues work behind what its stream already has. A negative duration gives the zero times of a full device pool.
template <class Record>
void submit(Record record, uint32_t stream, int64_t duration_ns) {
  if (capturing) {
    add_node(*capturing, [=](uint64_t node_id) mutable {
      record.graphId = node_id >> 32, record.graphNodeId = node_id;
      submit(record, stream, duration_ns);
    });
    return;
  }
  ++submitted;
  if (duration_ns >= 0) {
    std::lock_guard lock(mutex);
    record.start = std::max(now_ns(), stream_ends[stream]);
    record.end = stream_ends[stream] = record.start + duration_ns;
  }
  if (whole_graph) {
    if (!whole_graph->start) whole_graph->start = record.start;
    whole_graph->end = std::max(whole_graph->end, record.end);
    return;
  }
  record.deviceId = context.device;
  record.contextId = kContextId;
  record.streamId = stream;
  record.correlationId = correlation;
  if (auto* t = tool.load()) t->record(&record, sizeof record, record.end);
}

const char* keep(const char* name) {
  static auto& names = *new std::set<std::string>;
  std::lock_guard lock(mutex);
  return name ? names.insert(name).first->c_str() : nullptr;
}

CUpti_ActivityKernel9 kernel(const char* name, dim3 grid = {2, 3, 4}, dim3 block = {32, 2, 1}) {
  CUpti_ActivityKernel9 record{};
  record.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  record.name = keep(name);
  record.gridX = grid.x, record.gridY = grid.y, record.gridZ = grid.z;
  record.blockX = block.x, record.blockY = block.y, record.blockZ = block.z;
  record.registersPerThread = 40;
  record.staticSharedMemory = 256;
  record.dynamicSharedMemory = 512;
  return record;
}

template <class Record>
Record copy(CUpti_ActivityKind kind, int direction, int src, int dst, uint64_t bytes) {
  Record record{};
  record.kind = kind;
  record.copyKind = direction, record.srcKind = src, record.dstKind = dst;
  record.bytes = bytes;
  return record;
}

template <class Record>
void note(const Record& record) {
  if (auto* t = tool.load()) t->record(&record, sizeof record, 0);
}

void change_memory(CUpti_ActivityMemoryOperationType operation, uint64_t address, uint64_t bytes, uint64_t pool = 0) {
  CUpti_ActivityMemory3 record{CUPTI_ACTIVITY_KIND_MEMORY2, operation, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, correlation};
  record.address = address, record.bytes = bytes, record.timestamp = now_ns(), record.contextId = kContextId;
  if (pool) record.memoryPoolConfig = {CUPTI_ACTIVITY_MEMORY_POOL_TYPE_LOCAL, 0, pool, 0, {1 << 20}, bytes};
  note(record);
}

void wait_for_gpu() {
  const uint64_t start = now_ns();
  uint64_t end = 0;
  {
    std::lock_guard lock(mutex);
    for (auto [stream, time] : stream_ends) end = std::max(end, time);
  }
  while (now_ns() < end) usleep(50);
  note(CUpti_ActivitySynchronization{CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
                                     CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE, start, now_ns(),
                                     correlation, kContextId, UINT32_MAX, UINT32_MAX});
  CUpti_SynchronizeData data{&context, nullptr};
  if (auto* t = tool.load()) t->callback(CUPTI_CB_DOMAIN_SYNCHRONIZE, CUPTI_CBID_SYNCHRONIZE_CONTEXT_SYNCHRONIZED, &data);
}

uint32_t id_of(CUstream stream) { return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(stream)); }

// How a launch behaves. It is passed as cuLaunchKernel's `extra`.
struct Acting {
  int64_t duration_ns = 200'000;
  int delay_microseconds = 0;
  const char* symbol = nullptr;
};

void launch_by_runtime(const char* name, uint32_t stream, Acting acting) {
  call(kRuntime, CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000, [&] {
    cuLaunchKernel((CUfunction)name, 2, 3, 4, 32, 2, 1, 0, (CUstream)uintptr_t{stream}, nullptr, (void**)&acting);
  }, 0, acting.symbol);
}

}  // namespace

extern "C" {

bool standin_attach(const Tool* new_tool) {
  const Tool* attached = nullptr;
  return tool.compare_exchange_strong(attached, new_tool) || attached == new_tool;
}

void standin_detach(const Tool* old_tool) { tool.compare_exchange_strong(old_tool, nullptr); }

void standin_set_clock(uint64_t (*clock)()) { tools_clock = clock; }

uint64_t standin_now_ns() {
  if (auto clock = tools_clock.load()) return clock();
  static const clockid_t id = setting("STANDIN_CLOCK", CLOCK_REALTIME);
  timespec time;
  clock_gettime(id, &time);
  return time.tv_sec * 1'000'000'000ull + time.tv_nsec;
}

void standin_set_next_correlation_id(uint32_t id) { last_correlation = id - 1; }

uint32_t standin_submitted() { return submitted; }

void standin_unknown_record() { note(CUpti_Activity{static_cast<CUpti_ActivityKind>(9999)}); }

void standin_launch(const char* name, int count, int64_t duration_ns, uint32_t stream) {
  for (int i = 0; i < count; ++i) {
    call(kRuntime, CUPTI_RUNTIME_TRACE_CBID_cudaGetDevice_v3020, [] {});
    launch_by_runtime(name, stream, {duration_ns, 0, name});
  }
}

void standin_launch_slowly(int microseconds, int64_t duration_ns) {
  launch_by_runtime("slow", 7, {duration_ns, microseconds});
}

void standin_launch_graph(const char* name, int nodes, int64_t duration_ns) {
  call(kRuntime, CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_ptsz_v10000, [&] {
    auto record = kernel(name);
    record.graphId = 5;
    for (int node = 0; node < nodes; ++node) {
      record.graphNodeId = (uint64_t{5} << 32) + node;
      submit(record, 7, duration_ns);
    }
  });
}

// Until the capture ends, this thread's work becomes nodes and does not run.
void standin_begin_capture() {
  call(kRuntime, CUPTI_RUNTIME_TRACE_CBID_cudaStreamBeginCapture_v10000, [] { capturing = new Graph; });
}

void* standin_end_capture() {
  call(kRuntime, CUPTI_RUNTIME_TRACE_CBID_cudaStreamEndCapture_v10000, [] {});
  return std::exchange(capturing, nullptr);
}

// As in NVIDIA's sample cuda_graphs_trace, each node of the executable graph is first created and then cloned.
void* standin_instantiate(void* graph) {
  Graph* executable = nullptr;
  const struct {
    Graph** executable;
    void* graph;
  } arguments{&executable, graph};
  call(kRuntime, CUPTI_RUNTIME_TRACE_CBID_cudaGraphInstantiateWithFlags_v11040, [&] {
    executable = new Graph;
    executable->can_be_traced_whole = graph_tracing() == GraphTracing::Whole || graph_tracing() == GraphTracing::WholeOrCrash;
    for (Node& original : static_cast<Graph*>(graph)->nodes) {
      announce(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, add_node(*executable, original.run), &original);
    }
  }, 0, nullptr, &arguments);
  return executable;
}

void standin_replay(void* executable) {
  call(kRuntime, CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000, [&] {
    Graph& graph = *static_cast<Graph*>(executable);
    const GraphTracing tracing = graph_tracing();
    if (tracing == GraphTracing::WholeOrCrash && !graph.can_be_traced_whole) raise(SIGSEGV);
    // STANDIN_HOST_NODES=1 gives the record of a graph that starts and ends on the host.
    static const bool on_host = setting("STANDIN_HOST_NODES", 0);
    const uint32_t device = on_host ? INT_MAX : context.device, context_id = on_host ? INT_MAX : kContextId;
    CUpti_ActivityGraphTrace2 record{
        CUPTI_ACTIVITY_KIND_GRAPH_TRACE, correlation, 0, 0, device, graph.id, context_id, 7, nullptr, device, context_id};
    if (tracing != GraphTracing::Nodes) whole_graph = &record;
    for (Node& node : graph.nodes) node.run(node.id);
    auto* t = tool.load();
    if (std::exchange(whole_graph, nullptr) && graph.can_be_traced_whole && t) t->record(&record, sizeof record, record.end);
  }, 0, nullptr, &executable);
}

void standin_update(void* executable, void* graph) {
  call(kRuntime, CUPTI_RUNTIME_TRACE_CBID_cudaGraphExecUpdate_v10020, [&] {
    auto replacement = static_cast<Graph*>(graph)->nodes.begin();
    for (Node& node : static_cast<Graph*>(executable)->nodes) node.run = replacement++->run;
  }, 0, nullptr, &executable);
}

void standin_destroy_graph(void* graph) {
  call(kRuntime, CUPTI_RUNTIME_TRACE_CBID_cudaGraphDestroy_v10000, [&] {
    for (Node& node : static_cast<Graph*>(graph)->nodes) announce(CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING, node);
    delete static_cast<Graph*>(graph);
  });
}

// Launches from a thread with no Python frames, named as autograd's are, and waits for it.
void standin_launch_as_autograd(const char* name, int count) {
  std::thread([=] {
    pthread_setname_np(pthread_self(), "pt_autograd_0");
    standin_launch(name, count, 10, 7);
  }).join();
}

void standin_copy(int direction, int src, int dst, uint64_t bytes) {
  call(kRuntime, CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020, [&] {
    submit(copy<CUpti_ActivityMemcpy5>(CUPTI_ACTIVITY_KIND_MEMCPY, direction, src, dst, bytes), 7, 1000);
  });
}

void standin_copy_peer(uint32_t src, uint32_t dst, uint64_t bytes) {
  call(kRuntime, CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyPeerAsync_v4000, [&] {
    auto record = copy<CUpti_ActivityMemcpyPtoP4>(CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_MEMCPY_KIND_PTOP,
                                                  CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
                                                  CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, bytes);
    record.srcDeviceId = src, record.dstDeviceId = dst;
    submit(record, 7, 1000);
  });
}

void standin_set(uint32_t value, uint64_t bytes) {
  call(kRuntime, CUPTI_RUNTIME_TRACE_CBID_cudaMemsetAsync_v3020, [&] {
    CUpti_ActivityMemset4 record{};
    record.kind = CUPTI_ACTIVITY_KIND_MEMSET;
    record.value = value, record.bytes = bytes, record.memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    submit(record, 7, 1000);
  });
}

void standin_synchronize() { call(kRuntime, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020, wait_for_gpu); }

void standin_call(int domain, CUpti_CallbackId id, int result) {
  call(static_cast<CUpti_CallbackDomain>(domain), id, [] {}, result);
}

void standin_memory(bool allocate, uint64_t address, uint64_t bytes, uint64_t pool) {
  change_memory(allocate ? CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION : CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE,
                address, bytes, pool);
}

void standin_malloc(uint64_t address, uint64_t bytes) {
  call(kRuntime, CUPTI_RUNTIME_TRACE_CBID_cudaMalloc_v3020, [&] { standin_memory(true, address, bytes, 0); });
}

void standin_create_pool(uint64_t address) {
  CUpti_ActivityMemoryPool2 record{CUPTI_ACTIVITY_KIND_MEMORY_POOL, CUPTI_ACTIVITY_MEMORY_POOL_OPERATION_TYPE_CREATED};
  record.address = address, record.timestamp = now_ns();
  note(record);
}

// One of each resource comes and goes, and the context last.
void standin_cycle_resources() {
  CUpti_ModuleResourceData module{3, 999, nullptr};
  resource(CUPTI_CBID_RESOURCE_STREAM_CREATED, reinterpret_cast<CUstream>(20));
  resource(CUPTI_CBID_RESOURCE_MODULE_LOADED, nullptr, &module);
  resource(CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING, nullptr, &module);
  resource(CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING, reinterpret_cast<CUstream>(20));
  resource(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
}

void standin_create_context() {
  has_context = true;
  resource(CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
}

bool standin_has_context() { return has_context; }

void standin_overhead() {
  note(CUpti_ActivityOverhead3{CUPTI_ACTIVITY_KIND_OVERHEAD, CUPTI_ACTIVITY_OVERHEAD_COMMAND_BUFFER_FULL,
                               CUPTI_ACTIVITY_OBJECT_THREAD, {{1, 42}}, 100, 150, 0, 0, malloc(16)});
}

void standin_unified(int kind, uint64_t value, uint32_t flags) {
  const bool has_end = kind != CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_CPU_PAGE_FAULT_COUNT;
  note(CUpti_ActivityUnifiedMemoryCounter2{CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER,
                                           static_cast<CUpti_ActivityUnifiedMemoryCounterKind>(kind), value, 100,
                                           has_end ? 150u : 0u, 4096, 0, 0, 0, 0, flags});
}

void standin_drop(size_t count) {
  if (auto* t = tool.load()) t->drop(count);
}

CUresult cuInit(unsigned) {
  if (int error = setting("STANDIN_INIT_ERROR", 0)) return static_cast<CUresult>(error);
  static std::once_flag once;
  std::call_once(once, [] {
    const char* path = getenv("CUDA_INJECTION64_PATH");
    if (void* library = path ? dlopen(path, RTLD_NOW) : nullptr) {
      reinterpret_cast<int (*)()>(dlsym(library, "InitializeInjection"))();
    }
    initialised = true;
    if (!setting("STANDIN_NO_CONTEXT", 0)) standin_create_context();
  });
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) { return *version = setting("STANDIN_DRIVER", 13000), CUDA_SUCCESS; }

CUresult cuDeviceGetCount(int* count) {
  if (!initialised) return CUDA_ERROR_NOT_INITIALIZED;
  return call(kDriver, CUPTI_DRIVER_TRACE_CBID_cuDeviceGetCount, [&] { *count = 1; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }

CUresult cuDeviceGetName(char* name, int size, CUdevice) { return strncpy(name, "Stand-in GPU", size), CUDA_SUCCESS; }

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice) {
  return memset(uuid, 0xa0 + setting("CUDA_VISIBLE_DEVICES", 0), sizeof *uuid), CUDA_SUCCESS;
}

// The first version, which for a MIG instance gives the whole GPU's.
#undef cuDeviceGetUuid
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return setting("STANDIN_MIG", 0) ? (memset(uuid, 0x11, sizeof *uuid), CUDA_SUCCESS) : cuDeviceGetUuid_v2(uuid, device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice) { return *out = &context, CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active) {
  return *flags = 0, *active = has_context && !setting("STANDIN_OWN_CONTEXT", 0), CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext) { return call(kDriver, CUPTI_DRIVER_TRACE_CBID_cuCtxSetCurrent, [] {}); }

CUresult cuModuleLoadData(CUmodule*, const void*) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  return *function = (CUfunction)keep(name), CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  return call(kDriver, CUPTI_DRIVER_TRACE_CBID_cuStreamCreate, [&] { *stream = reinterpret_cast<CUstream>(13); });
}

CUresult cuMemAlloc_v2(CUdeviceptr* pointer, size_t) {
  return call(kDriver, CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2, [&] { *pointer = uint64_t{correlation} << 24; });
}

CUresult cuMemFree_v2(CUdeviceptr) { return call(kDriver, CUPTI_DRIVER_TRACE_CBID_cuMemFree_v2, [] {}); }

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr, const void*, size_t bytes, CUstream stream) {
  return call(kDriver, CUPTI_DRIVER_TRACE_CBID_cuMemcpyHtoDAsync_v2, [&] {
    submit(copy<CUpti_ActivityMemcpy5>(CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD,
                                       CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, bytes),
           id_of(stream), 1000);
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned, CUstream stream, void**, void** extra) {
  const Acting acting = extra ? *(Acting*)extra : Acting{};
  return call(kDriver, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, [&] {
    if (acting.delay_microseconds) usleep(acting.delay_microseconds);
    submit(kernel((const char*)function, {gx, gy, gz}, {bx, by, bz}), id_of(stream), acting.duration_ns);
  }, 0, acting.symbol);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec*, CUgraph, unsigned long long) {
  return call(kDriver, CUPTI_DRIVER_TRACE_CBID_cuGraphInstantiateWithFlags, [] {});
}

CUresult cuStreamSynchronize(CUstream) {
  return call(kDriver, CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize, wait_for_gpu);
}

CUresult cuGetProcAddress_v2(const char* name, void** function, int, cuuint64_t, CUdriverProcAddressQueryResult*) {
  void* self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  *function = dlsym(self, (std::string(name) + "_v2").c_str());
  if (!*function) *function = dlsym(self, name);
  return CUDA_SUCCESS;
}

}  // extern "C"
