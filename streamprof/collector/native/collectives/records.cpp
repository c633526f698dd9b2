#include "collectives/records.h"

#include <cinttypes>
#include <cstdio>

#include "collector.h"

namespace streamprof {
namespace {

template <class Record>
void set_communicator_fields(Record& out, Frame& frame, const Communicator& communicator) {
  char id[17] = "";
  if (communicator.id != 0) std::snprintf(id, sizeof id, "%016" PRIx64, communicator.id);
  out.communicator = frame.text(std::string_view(id));
  out.rank = communicator.membership.rank;
  out.size = communicator.membership.size;
  out.device = communicator.membership.device;
}

template <class Record>
void set_call_fields(Record& out, Frame& frame, const CollectiveCall& call) {
  const int32_t parts = call.operation->sized_by_rank ? std::max(call.communicator->membership.size, 0) : 1;
  out.name = frame.text(call.operation->name);
  out.sequence = call.communicator->is_counted ? call.sequence : -1;
  out.bytes = call.message_bytes * parts;
  out.peer = call.peer;
  set_origin_fields(out, frame, call.origin);
}

}  // namespace

void send_collective(const CollectiveGroup& group, const CollectiveCall& call) noexcept {
  const bool is_timed = group.is_timed && group.kernels_ended == group.kernels.size();
  const Span span = is_timed ? Span{group.start_ns, group.end_ns} : Span{};
  collector().queues.gpu.push(span.start_ns, span.end_ns, [&](Frame& frame) {
    CollectiveRecord out{};
    set_communicator_fields(out, frame, *call.communicator);
    set_call_fields(out, frame, call);
    out.start_ns = span.start_ns;
    out.end_ns = span.end_ns;
    if (out.device < 0) out.device = group.device;
    out.stream = group.stream;
    out.correlation_id = group.kernels.empty() ? -1 : int64_t{group.kernels.front().first};
    out.tid = group.tid;
    out.launch_ns = group.called_ns;
    out.graph_id = group.graph_id;
    return out;
  });
}

CommunicatorRecord describe(Frame& frame, const Communicator& communicator, UnfinishedCall oldest, bool is_gone) {
  CommunicatorRecord out{};
  set_communicator_fields(out, frame, communicator);
  out.start_ns = out.end_ns = now_ns();
  out.tid = communicator.tid;
  out.entered = communicator.collectives_entered();
  out.destroyed = is_gone;
  if (oldest.call) {
    set_call_fields(out, frame, *oldest.call);
    out.start_ns = oldest.group->called_ns;
  } else {
    out.name = frame.text("");
    out.sequence = out.entered;
    out.peer = -1;
    set_origin_fields(out, frame, Origin{});
  }
  return out;
}

}  // namespace streamprof
