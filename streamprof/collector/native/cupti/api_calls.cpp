#include "cupti/api_calls.h"

#include <algorithm>
#include <utility>

#include "collector.h"

namespace streamprof {
namespace {

constexpr size_t kMaxNesting = 8;
constexpr uint64_t kNoLaunch = UINT64_MAX;

// Whether a context can run no more work after this error. The runtime and the driver use the same numbers.
bool is_fatal(int32_t result) {
  switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED: return true;
    default: return false;
  }
}

void note_context(Thread& thread, const CUpti_CallbackData& data) {
  const uint32_t context = data.context ? data.contextUid : 0;
  if (context == thread.context) return;
  uint32_t device;
  thread.context = context;
  thread.device = context && cupti().GetDeviceId(data.context, &device) == CUPTI_SUCCESS ? device : -1;
}

void forget_stale_calls(Thread& thread) {
  auto& open = thread.calls;
  if (std::none_of(open.begin(), open.end(), std::mem_fn(&OpenCall::is_stale))) return;
  std::lock_guard lock(thread.mutex);
  open.erase(std::remove_if(open.begin(), open.end(), std::mem_fn(&OpenCall::is_stale)), open.end());
}

void add_launch(Thread& thread, const Call& call, const CUpti_CallbackData& data, Launch launch) {
  const auto graph = call.graph_role == GraphRole::Launch ? collector().executables.find_launched(data) : nullptr;
  if (graph) launch.graph = graph->whole;
  collector().launches.add(data.correlationId, std::move(launch));
  CollectiveTracker& collectives = collector().collectives;
  if (!collectives.is_in_use()) return;
  if (call.names_kernel) {
    collectives.on_kernel_launch(thread, data.correlationId, data.symbolName);
  } else if (graph && !graph->collectives.empty()) {
    collectives.on_replay(thread, data.correlationId, graph->collectives);
  } else {
    collectives.on_other_launch(thread);
  }
}

void wait_at_gate(Thread& thread, const Call& call, bool entering) {
  forget_stale_calls(thread);
  const bool outermost = entering ? thread.calls.size() == 1 && thread.calls[0].call == &call : thread.calls.empty();
  if (outermost) entering ? collector().gate.wait_at_entry() : collector().gate.wait_at_return(thread);
}

}  // namespace

void ApiCallTracker::report(const Thread& thread, Call& call, const CUpti_CallbackData& data, Label& phase,
                            int64_t start_ns, int64_t end_ns, int32_t result, const Origin& origin) {
  collector().queues.host.push(start_ns, end_ns, [&](Frame& frame) {
    ApiRecord out{};
    out.name = frame.text(call.name);
    out.start_ns = start_ns;
    out.end_ns = end_ns;
    out.device = thread.device;
    out.context = thread.context;
    out.correlation_id = data.correlationId;
    out.tid = thread.tid;
    out.domain = frame.text(call.domain);
    out.group = frame.text(call.group);
    out.result = result;
    out.phase = frame.text(phase);
    out.kernel = call.names_kernel ? frame.text(data.symbolName) : frame.text(no_kernel_);
    set_origin_fields(out, frame, origin);
    return out;
  });
}

void ApiCallTracker::on_enter(const std::shared_ptr<Thread>& owner, Call& call, const CUpti_CallbackData& data) {
  Thread& thread = *owner;
  forget_stale_calls(thread);
  if (call.is_of_graph) collector().gate.note_graph();
  // A driver call inside a runtime call has the same correlation id, and is reported as part of the runtime call.
  bool reported = call.reported, submits = call.submits;
  const OpenCall* same_call = nullptr;
  for (const OpenCall& outer : thread.calls) {
    if (outer.correlation_id != data.correlationId) continue;
    same_call = &outer;
    reported &= !outer.reported;
    submits &= outer.first_launch == kNoLaunch;
  }
  if (!reported && !submits && !thread.calls.empty()) return;

  note_context(thread, data);
  auto scope = collector().ranges.current_scope(owner);
  const char* kernel = call.names_kernel ? data.symbolName : nullptr;
  const Origin origin = same_call ? same_call->origin : collector().origins.of_current_call(thread, call, kernel);
  if (call.recorded_under) collector().origins.remember(data.correlationId, origin);
  const int64_t now = now_ns();
  {
    std::lock_guard lock(thread.mutex);
    thread.has_submitted |= submits;
    if (thread.calls.size() == kMaxNesting) thread.calls.erase(thread.calls.begin());
    thread.calls.push_back({&call, call.generation, data.correlationId, now, thread.device, thread.context, reported,
                            !same_call, submits ? collector().launches.next_position() : kNoLaunch, scope, origin});
  }
  if (submits) add_launch(thread, call, data, {now, thread.tid, thread.device, std::move(scope), origin, nullptr});
  if (reported && reports_entries_) report(thread, call, data, enter_phase_, now, now, 0, origin);
}

void ApiCallTracker::on_exit(Thread& thread, Call& call, const CUpti_CallbackData& data) {
  auto open = std::find_if(thread.calls.begin(), thread.calls.end(), [&](const OpenCall& other) {
    return other.call == &call && other.correlation_id == data.correlationId && !other.is_stale();
  });
  if (open == thread.calls.end()) return;
  const int64_t start_ns = open->start_ns, end_ns = now_ns();
  const bool reported = open->reported, is_outermost = open->is_outermost;
  const Origin origin = open->origin;
  {
    std::lock_guard lock(thread.mutex);
    thread.calls.erase(open, thread.calls.end());
  }

  const auto* returned = static_cast<const int32_t*>(data.functionReturnValue);
  const int32_t result = call.has_result && returned ? *returned : 0;
  if (is_fatal(result)) fatal_error_ = true;
  if (thread.unnamed_node != 0 && call.names_kernel) {
    collector().graph_nodes.name_kernel(std::exchange(thread.unnamed_node, 0), data.symbolName);
  }
  if (call.graph_role != GraphRole::None && call.graph_role != GraphRole::Launch && is_outermost) {
    collector().executables.on_returned(thread, call, data, result == 0);
  }
  if (!reported) return;
  note_context(thread, data);
  report(thread, call, data, reports_entries_ ? exit_phase_ : call_phase_, start_ns, end_ns, result, origin);
}

void ApiCallTracker::on_callback(Call& call, const CUpti_CallbackData& data) {
  const auto& thread = collector().threads.current();
  if (thread->is_ours) return;
  const bool entering = data.callbackSite == CUPTI_API_ENTER;
  if (!entering) {
    on_exit(*thread, call, data);
  } else if (call.watched || collector().gate.is_closed()) {
    on_enter(thread, call, data);
  }
  if (collector().gate.is_closed()) wait_at_gate(*thread, call, entering);
}

uint64_t ApiCallTracker::first_unreturned_launch() const {
  uint64_t position = collector().launches.next_position();
  collector().threads.for_each([&](Thread& thread) {
    for (const OpenCall& open : thread.calls) {
      if (open.call->watched && !open.is_stale()) position = std::min(position, open.first_launch);
    }
  });
  return position;
}

}  // namespace streamprof
