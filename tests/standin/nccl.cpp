// A stand-in for NCCL, which tells NVTX what NCCL 2.25 to 2.30 tell it, through the same calls, and launches as they do.
// Ranks do not talk to each other: each call says how long its kernel takes.
#define NVTX_EXT_PAYLOAD_COMPATID 0x0103
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tool.h"

namespace {

constexpr uint64_t kMagic = 0x0280028002800280;

struct Comm {
  uint64_t start_magic = setting("STANDIN_NCCL_MAGIC", 1) ? kMagic : 0;
  char other_fields[100'000] = {};
  uint64_t id;
  int rank, size, device;
  bool blocking;
  uint64_t end_magic = start_magic;
};

struct Task {
  Comm* comm;
  int64_t duration_ns;
  int kernels;
};

thread_local int group_depth = 0;
thread_local std::vector<Task> tasks;

nvtxDomainHandle_t domain() {
  static const nvtxDomainHandle_t handle = nvtxDomainCreateA("NCCL");
  return handle;
}

// A payload, and the schema that is registered for it on first use.
class Payload {
 public:
  explicit Payload(std::string function) : function_(std::move(function)) {}

  template <class Value>
  Payload& add(const char* name, uint64_t type, Value value) {
    entries_.push_back({0, type, name, nullptr, 0, bytes_.size()});
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }
  Payload& add(const char* name, int value) { return add(name, NVTX_PAYLOAD_ENTRY_TYPE_INT, value); }
  // Before 2.25 there is none.
  Payload& add_id(uint64_t id, const char* name = "NCCL communicator ID") {
    return setting("STANDIN_NCCL", 228) < 225 ? *this : add(name, NVTX_PAYLOAD_ENTRY_TYPE_UINT64, id);
  }
  Payload& add_place(const Comm& comm) {
    return add("No. of ranks", comm.size).add("Rank", comm.rank).add("CUDA device", comm.device);
  }

  // As in NCCL, the payload's bytes are on the stack.
  const nvtxPayloadData_t* data() {
    static std::mutex mutex;
    static auto& ids = *new std::map<std::string, uint64_t>;
    std::lock_guard lock(mutex);
    const auto [entry, is_new] = ids.emplace(function_, NVTX_PAYLOAD_SCHEMA_ID_STATIC_START + ids.size());
    const nvtxPayloadSchemaAttr_t schema{
        0x174, nullptr, NVTX_PAYLOAD_SCHEMA_TYPE_STATIC, 0, entries_.data(), entries_.size(), bytes_.size(), 0,
        entry->second};
    if (is_new) nvtxPayloadSchemaRegister(domain(), &schema);
    data_ = {entry->second, bytes_.copy(on_stack_, sizeof on_stack_), on_stack_};
    return &data_;
  }

 private:
  std::string function_, bytes_;
  std::vector<nvtxPayloadSchemaEntry_t> entries_;
  char on_stack_[64];
  nvtxPayloadData_t data_;
};

void push(const char* function, const nvtxPayloadData_t* payload = nullptr) {
  nvtxEventAttributes_t event{NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain(), function);
  if (payload) {
    event.payloadType = NVTX_PAYLOAD_TYPE_EXT;
    event.reserved0 = 1;
    event.payload.ullValue = reinterpret_cast<uintptr_t>(payload);
  }
  nvtxDomainRangePushEx(domain(), &event);
}

// Each communicator in the group gets its kernels on a stream of its own.
void launch(const std::vector<Task>& group) {
  std::map<Comm*, Task> plans;
  for (const Task& task : group) {
    Task& plan = plans.emplace(task.comm, task).first->second;
    plan = {task.comm, std::max(plan.duration_ns, task.duration_ns), std::max(plan.kernels, task.kernels)};
  }
  for (const auto& [comm, plan] : plans) {
    standin_launch("_Z21ncclDevKernel_Generic24ncclDevKernelArgsStorageILm4096EE", plan.kernels, plan.duration_ns,
                   100 + comm->id % 100);
  }
}

// Pops the range that launches the tasks. A non-blocking communicator launches after that, on another thread.
void launch_and_pop() {
  const std::vector<Task> group = group_depth == 0 ? std::exchange(tasks, {}) : std::vector<Task>{};
  const bool blocking = group.empty() || group[0].comm->blocking;
  if (blocking) launch(group);
  nvtxDomainRangePop(domain());
  if (!blocking) std::thread(launch, group).join();
}

}  // namespace

extern "C" {

// A non-blocking communicator has no id until after this call.
Comm* standin_nccl_init(uint64_t id, int rank, int size, int device, bool blocking) {
  push("ncclCommInitRankConfig");
  auto* comm = new Comm;
  comm->id = id, comm->rank = rank, comm->size = size, comm->device = device, comm->blocking = blocking;
  nvtxRangePopPayload(domain(), Payload("init").add_id(blocking ? id : 0).add_place(*comm).data(), 1);
  return comm;
}

// The payload has the parent's rank and size.
Comm* standin_nccl_split(Comm* parent, uint64_t id, int rank, int size, bool blocking) {
  push("ncclCommSplit");
  auto* comm = new Comm(*parent);
  comm->id = id, comm->rank = rank, comm->size = size, comm->blocking &= blocking;
  Payload payload("split");
  payload.add_id(id).add_id(parent->id, "Parent NCCL communicator ID").add_place(*parent).add("Color", 1).add("Key", 7);
  parent->blocking ? nvtxRangePopPayload(domain(), payload.data(), 1) : nvtxDomainRangePop(domain());
  return comm;
}

void standin_nccl_destroy(Comm* comm) {
  push("ncclCommDestroy", Payload("destroy").add_id(comm->id).add_place(*comm).data());
  delete comm;
  nvtxDomainRangePop(domain());
}

void standin_nccl_group_start() {
  push("ncclGroupStart");
  ++group_depth;
  nvtxDomainRangePop(domain());
}

void standin_nccl_group_end(bool simulate) {
  push(simulate ? "ncclGroupSimulateEnd" : "ncclGroupEnd");
  --group_depth;
  if (simulate) tasks.clear();
  launch_and_pop();
}

// `peer_entry` is the name of the payload's entry for the root or the peer, if it has one.
void standin_nccl_call(const char* function, Comm* comm, size_t bytes, const char* peer_entry, int peer,
                       int64_t duration_ns, int kernels) {
  Payload payload(function);
  payload.add_id(comm->id).add("Message size [bytes]", NVTX_PAYLOAD_ENTRY_TYPE_SIZE, bytes);
  if (peer_entry) payload.add(peer_entry, peer);
  payload.add("Reduction operation", NVTX_PAYLOAD_SCHEMA_ID_STATIC_START + 20, 0);
  push(function, payload.data());
  if (comm->size > 1 && bytes != 0) tasks.push_back({comm, duration_ns, kernels});
  launch_and_pop();
}

}  // extern "C"
