#include "callbacks.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "calls.h"
#include "clock.h"
#include "cupti_api.h"
#include "process.h"
#include "queue.h"

namespace streamprof::callbacks {
namespace {

CUpti_SubscriberHandle subscriber = nullptr;

struct OpenCall {
  const Call* call = nullptr;
  uint32_t correlation_id = 0;
  int64_t start_ns = 0;
};

// A thread is inside at most one timed call of each domain.
struct ThreadState {
  OpenCall runtime, driver;
  int32_t tid = 0;
  uint32_t context = 0;
  int32_t device = -1;
};
thread_local ThreadState this_thread;

void on_enter(ThreadState& thread, OpenCall& open, const Call& call, const CUpti_CallbackData& data) {
  // A call made by a runtime call shares its id, and is reported as part of it.
  if (thread.runtime.call && thread.runtime.correlation_id == data.correlationId) return;
  open = {&call, data.correlationId, now_ns()};
}

void on_exit(ThreadState& thread, OpenCall& open, Call& call, const CUpti_CallbackData& data) {
  if (open.call != &call || open.correlation_id != data.correlationId) return;
  const int64_t end_ns = now_ns();
  open.call = nullptr;

  if (thread.tid == 0) thread.tid = static_cast<int32_t>(syscall(SYS_gettid));
  const uint32_t context = data.context ? data.contextUid : 0;
  if (context != thread.context) {
    uint32_t device;
    thread.context = context;
    thread.device = context && cupti().GetDeviceId(data.context, &device) == CUPTI_SUCCESS ? device : -1;
  }
  queues().host.push(open.start_ns, end_ns, [&](Frame& frame) {
    ApiRecord out{};
    out.name = frame.text(call.name);
    out.start_ns = open.start_ns;
    out.end_ns = end_ns;
    out.device = thread.device;
    out.context = context;
    out.correlation_id = data.correlationId;
    out.tid = thread.tid;
    out.domain = frame.text(call.domain);
    out.group = frame.text(call.group);
    out.result = data.functionReturnValue ? *static_cast<const int32_t*>(data.functionReturnValue) : 0;
    return out;
  });
}

void CUPTIAPI on_callback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* payload) noexcept {
  if (is_forked_child()) return;
  const auto& data = *static_cast<const CUpti_CallbackData*>(payload);
  ThreadState& thread = this_thread;
  OpenCall& open = domain == CUPTI_CB_DOMAIN_RUNTIME_API ? thread.runtime : thread.driver;
  Call& call = calls(domain)[id];
  if (data.callbackSite == CUPTI_API_ENTER) {
    on_enter(thread, open, call, data);
  } else {
    on_exit(thread, open, call, data);
  }
}

}  // namespace

void subscribe() {
  check(cupti().Subscribe(&subscriber, on_callback, nullptr), "subscribe");
  for (auto domain : {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API}) {
    const auto& table = calls(domain);
    for (CUpti_CallbackId id = 0; id < table.size(); ++id) {
      // CUPTI still names calls that it no longer traces, and refuses those.
      if (!table[id].group.text.empty()) cupti().EnableCallback(1, subscriber, domain, id);
    }
  }
}

void unsubscribe() {
  cupti().Unsubscribe(subscriber);
  subscriber = nullptr;
}

}  // namespace streamprof::callbacks
