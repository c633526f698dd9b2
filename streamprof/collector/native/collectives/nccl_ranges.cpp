#include "collectives/nccl_ranges.h"

#include "collectives/membership.h"
#include "collector.h"

namespace streamprof::nccl {
namespace {

using Range = ThreadCollectives::Range;

// NCCL's ranges nest two or three deep. More than this means that something else uses its domain and never pops.
constexpr size_t kMaxDepth = 64;

// The entries of NCCL's payloads. It has given the communicator's id since version 2.25.
struct Arguments {
  std::optional<uint64_t> id;
  uint64_t bytes = 0;
  int32_t peer = -1, devices = 1;
  Membership membership;
};

Arguments arguments_in(const nvtx::Payloads& payloads) {
  Arguments found;
  collector().nvtx.for_each_integer(payloads, [&](std::string_view name, int64_t value) {
    if (name == "NCCL communicator ID") found.id = value;
    if (name == "Message size [bytes]" || name == "Bytes") found.bytes = value;
    if (name == "Root" || name == "Peer rank") found.peer = value;
    if (name == "Rank") found.membership.rank = value;
    if (name == "No. of ranks") found.membership.size = value;
    if (name == "CUDA device") found.membership.device = value;
    if (name == "No. of devices") found.membership.size = found.devices = value;
  });
  return found;
}

Range kind_of(std::string_view function) {
  if (function == "ncclGroupEnd") return Range::GroupEnd;
  if (function == "ncclGroupSimulateEnd") return Range::SimulatedGroupEnd;
  if (function.rfind("ncclCommInit", 0) == 0) return Range::Create;
  // The payload of ncclCommShrink is left out, because it has only the parent's id.
  if (function == "ncclCommSplit") return Range::Derive;
  if (function == "ncclCommDestroy" || function == "ncclCommAbort") return Range::Destroy;
  return Range::Other;
}

void on_operation(Thread& thread, const Operation& operation, const nvtx::Payloads& payloads) {
  const Arguments given = arguments_in(payloads);
  // An id of 0 stands for a null communicator, which NCCL is about to refuse.
  if (given.id == uint64_t{0}) return;
  CollectiveTracker& tracker = collector().collectives;
  const uint64_t id = given.id.value_or(0);
  if (id != 0 && tracker.should_search_for(id)) {
    if (const auto membership = read_membership(id, payloads.data->payload)) tracker.on_found(id, *membership);
  }
  const Origin origin = tracker.is_tracing() ? collector().origins.of_current_call(thread, &operation) : Origin{};
  tracker.on_call(thread, id, {&operation, nullptr, given.bytes, given.peer, origin});
}

void on_creation(Range range, const nvtx::Payloads& payloads) {
  Arguments given = arguments_in(payloads);
  if (!given.id) return;
  if (range == Range::Derive) given.membership.rank = given.membership.size = -1;
  if (given.membership.size == 1) given.membership.rank = 0;
  collector().collectives.on_created(*given.id, given.membership, given.devices > 1);
}

}  // namespace

void on_push(const std::string& function, const nvtx::Payloads& payloads) noexcept try {
  if (collector().process.is_forked_child()) return;
  Thread& thread = *collector().threads.current();
  ThreadCollectives& own = thread.collectives;
  const Operation* operation = find_operation(function);
  const Range range = operation ? Range::Operation : kind_of(function);
  if (own.ranges.size() == kMaxDepth) own.ranges.erase(own.ranges.begin());
  own.ranges.push_back(range);
  own.is_caller |= range != Range::Other;

  if (function == "ncclGroupStart") ++own.group_depth;
  if ((range == Range::GroupEnd || range == Range::SimulatedGroupEnd) && own.group_depth > 0) --own.group_depth;
  if (range == Range::Destroy) own.destroying = arguments_in(payloads).id.value_or(0);
  if (operation) on_operation(thread, *operation, payloads);
  if ((operation || range == Range::GroupEnd) && own.group_depth == 0) collector().collectives.begin_launching(thread);
} catch (const std::bad_alloc&) {
  collector().collectives.lose_counts();
}

void on_pop(const nvtx::Payloads& payloads) noexcept try {
  if (collector().process.is_forked_child()) return;
  Thread& thread = *collector().threads.current();
  ThreadCollectives& own = thread.collectives;
  if (own.ranges.empty()) return;
  const Range range = own.ranges.back();
  own.ranges.pop_back();
  switch (range) {
    case Range::Operation:
    case Range::GroupEnd:
    case Range::SimulatedGroupEnd:
      if (own.group_depth == 0) collector().collectives.end_launching(thread, range != Range::SimulatedGroupEnd);
      return;
    case Range::Create:
    case Range::Derive: return on_creation(range, payloads);
    case Range::Destroy:
      return collector().collectives.on_destroyed(arguments_in(payloads).id.value_or(own.destroying));
    case Range::Other: return;
  }
} catch (const std::bad_alloc&) {
  collector().collectives.lose_counts();
}

}  // namespace streamprof::nccl
