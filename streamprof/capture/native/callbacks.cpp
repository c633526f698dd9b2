#include "callbacks.h"

#include "api_calls.h"
#include "cupti_api.h"
#include "process.h"
#include "queue.h"
#include "resources.h"

namespace streamprof::callbacks {
namespace {

constexpr CUpti_CallbackDomain kApiDomains[] = {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API};

CUpti_SubscriberHandle subscriber = nullptr;

void CUPTIAPI on_callback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) noexcept try {
  if (is_forked_child()) return;
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    resources::on_resource(id, *static_cast<const CUpti_ResourceData*>(data));
  } else if (domain == CUPTI_CB_DOMAIN_SYNCHRONIZE) {
    resources::on_synchronized(id, *static_cast<const CUpti_SynchronizeData*>(data));
  } else if (id < calls(domain).size()) {
    // Unasked, CUPTI can pass on a call of a driver that is newer than itself, under an id that it cannot name.
    api_calls::on_callback(calls(domain)[id], *static_cast<const CUpti_CallbackData*>(data));
  }
} catch (const std::bad_alloc&) {
  queues().host.count_drop(0, 0);
}

// CUPTI still names calls that it no longer traces, and refuses those, so the result means nothing.
void turn(bool on, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  cupti().EnableCallback(on, subscriber, domain, id);
}

void choose_calls(const Settings& settings) {
  auto chosen = [&](const Label& label) { return !label.text.empty() && settings.calls.count(label.text) != 0; };
  const bool attributing = settings.wants("ranges") || settings.wants("pending");
  for (auto domain : kApiDomains) {
    CUpti_CallbackId id = 0;
    for (Call& call : calls(domain)) {
      call.reported = chosen(call.name) || chosen(call.group) || chosen(call.domain);
      const bool watched = call.reported || (call.submits && attributing) ||
                           (call.group.text == "synchronize" && settings.wants("pending"));
      if (call.watched.exchange(watched) != watched) turn(watched, domain, id);
      ++id;
    }
  }
  api_calls::forget_unwatched();
}

}  // namespace

void subscribe() {
  check(cupti().Subscribe(&subscriber, on_callback, nullptr), "subscribe");
  turn(true, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
  turn(true, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
}

void configure(const Settings& settings) {
  api_calls::report_entries(settings.enter_exit);
  choose_calls(settings);
  resources::report(settings.wants("resources"));
  for (auto id : {CUPTI_CBID_RESOURCE_STREAM_CREATED, CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING,
                  CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING}) {
    turn(settings.wants("resources"), CUPTI_CB_DOMAIN_RESOURCE, id);
  }
  for (auto id : {CUPTI_CBID_SYNCHRONIZE_STREAM_SYNCHRONIZED, CUPTI_CBID_SYNCHRONIZE_CONTEXT_SYNCHRONIZED}) {
    turn(settings.wants("sync_points"), CUPTI_CB_DOMAIN_SYNCHRONIZE, id);
  }
}

void unsubscribe() {
  if (!subscriber) return;
  configure(Settings{});
  cupti().Unsubscribe(subscriber);
  subscriber = nullptr;
}

}  // namespace streamprof::callbacks
