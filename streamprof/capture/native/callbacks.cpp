#include "callbacks.h"

#include <stdexcept>
#include <utility>

#include "api_calls.h"
#include "cupti_api.h"
#include "driver.h"
#include "process.h"
#include "queue.h"
#include "resources.h"
#include "rivals.h"

namespace streamprof::callbacks {
namespace {

constexpr CUpti_CallbackDomain kApiDomains[] = {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API};

// CUDA 12.6. Before it, attaching again after a finalize crashes programs that use graphs.
constexpr uint32_t kOldestThatReattaches = 24;
// CUPTI may be finalized only as a call returns. We make this one ourselves, since an idle program makes none.
constexpr CUpti_CallbackId kDetachingCall = CUPTI_DRIVER_TRACE_CBID_cuDeviceGetCount;

CUpti_SubscriberHandle subscriber = nullptr;
thread_local bool detaching = false;
thread_local CUptiResult detach_result;

void on_detaching_call(const CUpti_CallbackData& data) {
  if (data.callbackSite != CUPTI_API_EXIT) return;
  cupti().Unsubscribe(std::exchange(subscriber, nullptr));
  detach_result = cupti().Finalize();
}

void CUPTIAPI on_callback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) noexcept try {
  if (is_forked_child()) return;
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    resources::on_resource(id, *static_cast<const CUpti_ResourceData*>(data));
  } else if (domain == CUPTI_CB_DOMAIN_SYNCHRONIZE) {
    resources::on_synchronized(id, *static_cast<const CUpti_SynchronizeData*>(data));
  } else if (id == kDetachingCall && domain == CUPTI_CB_DOMAIN_DRIVER_API && detaching) {
    on_detaching_call(*static_cast<const CUpti_CallbackData*>(data));
  } else if (id < calls(domain).size()) {
    // Unasked, CUPTI can pass on a call of a driver that is newer than itself, under an id that it cannot name.
    api_calls::on_callback(calls(domain)[id], *static_cast<const CUpti_CallbackData*>(data));
  }
} catch (const std::bad_alloc&) {
  queues().host.count_drop(0, 0);
}

bool turn(bool on, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  return cupti().EnableCallback(on, subscriber, domain, id) == CUPTI_SUCCESS;
}

// False if CUPTI will not call back. It still names calls that it no longer traces, so most refusals mean nothing.
bool choose_calls(const Settings& settings) {
  bool works = !calls(CUPTI_CB_DOMAIN_DRIVER_API).empty();
  auto chosen = [&](const Label& label) { return !label.text.empty() && settings.calls.count(label.text) != 0; };
  const bool attributing = settings.wants("ranges") || settings.wants("pending");
  for (auto domain : kApiDomains) {
    CUpti_CallbackId id = 0;
    for (Call& call : calls(domain)) {
      call.reported = chosen(call.name) || chosen(call.group) || chosen(call.domain);
      const bool watched = call.reported || (call.submits && attributing) ||
                           (call.group.text == "synchronize" && settings.wants("pending"));
      if (call.watched.exchange(watched) != watched && !turn(watched, domain, id)) {
        works &= domain != CUPTI_CB_DOMAIN_DRIVER_API || id != CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel;
      }
      ++id;
    }
  }
  api_calls::forget_unwatched();
  return works;
}

}  // namespace

void subscribe() {
  CUpti_SubscriberHandle handle;
  const CUptiResult result = cupti().Subscribe(&handle, on_callback, nullptr);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) throw std::runtime_error(rivals::describe_holder());
  check(result, "subscribe");
  subscriber = handle;
  turn(true, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
  turn(true, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
}

std::string configure(const Settings& settings) {
  api_calls::report_entries(settings.enter_exit);
  const bool works = choose_calls(settings);
  resources::report(settings.wants("resources"));
  for (auto id : {CUPTI_CBID_RESOURCE_STREAM_CREATED, CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING,
                  CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING}) {
    turn(settings.wants("resources"), CUPTI_CB_DOMAIN_RESOURCE, id);
  }
  for (auto id : {CUPTI_CBID_SYNCHRONIZE_STREAM_SYNCHRONIZED, CUPTI_CBID_SYNCHRONIZE_CONTEXT_SYNCHRONIZED}) {
    turn(settings.wants("sync_points"), CUPTI_CB_DOMAIN_SYNCHRONIZE, id);
  }
  return works ? "" : "CUPTI will not report API calls here, so work has no launch or range. The rest is still traced.";
}

void unsubscribe() {
  if (!subscriber) return;
  configure(Settings{});
  cupti().Unsubscribe(subscriber);
  subscriber = nullptr;
}

std::string detach() {
  if (cupti().version < kOldestThatReattaches) return "before 12.6, it cannot safely be attached a second time";
  if (rivals::any_refused()) return "another profiler may be using it";
  configure(Settings{});
  turn(true, CUPTI_CB_DOMAIN_DRIVER_API, kDetachingCall);
  detaching = true;
  count_devices();
  detaching = false;
  if (subscriber) return "it did not call back";
  return detach_result == CUPTI_SUCCESS ? "" : "it failed to finalize, with " + describe(detach_result);
}

}  // namespace streamprof::callbacks
