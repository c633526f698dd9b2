#include "cupti/subscription.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "collector.h"

namespace streamprof {
namespace {

constexpr CUpti_CallbackDomain kApiDomains[] = {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API};

constexpr CUpti_CallbackId kProbeCall = CUPTI_DRIVER_TRACE_CBID_cuDeviceGetCount;

// A harmless driver call that we make in order to get a callback. It shows that callbacks still arrive, and its exit
// callback is the only place where CUPTI may be finalized.
struct Probe {
  CUpti_SubscriberHandle* handle_to_detach = nullptr;  // If set, the exit callback unsubscribes it and finalizes CUPTI.
  bool called_back = false;
  CUptiResult finalize_result = CUPTI_SUCCESS;
};

// The probe that this thread is making, if any.
thread_local Probe* current_probe = nullptr;

// Returns false if the driver call failed.
bool run_probe(Probe& probe) {
  current_probe = &probe;
  const bool made = collector().driver.count_devices() >= 0;
  current_probe = nullptr;
  return made;
}

void on_probe(Probe& probe, const CUpti_CallbackData& data) {
  probe.called_back = true;
  if (!probe.handle_to_detach || data.callbackSite != CUPTI_API_EXIT) return;
  cupti().Unsubscribe(std::exchange(*probe.handle_to_detach, nullptr));
  probe.finalize_result = cupti().Finalize();
}

void CUPTIAPI on_callback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) noexcept try {
  if (collector().process.is_forked_child()) return;
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    const auto& resource = *static_cast<const CUpti_ResourceData*>(data);
    if (!collector().graph_nodes.on_callback(id, resource)) collector().resources.on_resource(id, resource);
  } else if (domain == CUPTI_CB_DOMAIN_SYNCHRONIZE) {
    collector().resources.on_synchronized(id, *static_cast<const CUpti_SynchronizeData*>(data));
  } else if (id == kProbeCall && domain == CUPTI_CB_DOMAIN_DRIVER_API && current_probe) {
    on_probe(*current_probe, *static_cast<const CUpti_CallbackData*>(data));
  } else if (auto& calls = collector().calls.of(domain); id < calls.size()) {
    // The id is checked because a driver that is newer than CUPTI can send callbacks for calls that CUPTI cannot name.
    collector().api_calls.on_callback(calls[id], *static_cast<const CUpti_CallbackData*>(data));
  }
} catch (const std::bad_alloc&) {
  collector().queues.host.count_drop(0, 0);
}

// Whether the call may cause an event that carries an origin.
bool is_needed_for_origins(const Call& call, const Settings& settings) {
  if (!settings.wants_origins()) return false;
  return call.may_add_node || (call.recorded_under && settings.wants(call.recorded_under)) ||
         (call.group.text == "synchronize" && settings.wants("sync_points"));
}

bool needs_graph_contents(const Settings& settings) {
  return settings.wants("collectives") || collector().whole_graphs.is_on();
}

// A call that is still open from an earlier subscription may have returned without a callback.
void mark_open_calls_stale() {
  for (auto domain : kApiDomains) {
    for (Call& call : collector().calls.of(domain)) ++call.generation;
  }
}

}  // namespace

MaybeNotice Subscription::subscribe() {
  CUpti_SubscriberHandle handle;
  CUptiResult result = cupti().Subscribe(&handle, on_callback, nullptr);
  MaybeNotice known_faults;
  // A tool that has unsubscribed may have left the program's copy of CUPTI attached, as torch.profiler does. The
  // bundled copy is then refused, but the program's copy still works.
  const Cupti* programs_copy = collector().library.unused_programs_copy();
  if (programs_copy && result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    result = programs_copy->Subscribe(&handle, on_callback, nullptr);
    if (result == CUPTI_SUCCESS) known_faults = collector().library.switch_to_programs_copy();
  }
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) throw std::runtime_error(describe_cupti_holder());
  check(result, "subscribe");
  handle_ = handle;
  mark_open_calls_stale();
  set_callback(true, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
  set_callback(true, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
  return known_faults;
}

MaybeNotice Subscription::configure(const Settings& settings) {
  collector().api_calls.report_entries(settings.enter_exit);
  collector().origins.configure(settings);
  const bool works = choose_calls(settings);
  const bool wants_nodes = settings.wants_origins() || needs_graph_contents(settings);
  for (auto id : GraphNodes::kCallbacks) set_callback(wants_nodes, CUPTI_CB_DOMAIN_RESOURCE, id);
  if (!needs_graph_contents(settings)) collector().executables.mark_unchecked();
  probe_enabled_ = set_callback(true, CUPTI_CB_DOMAIN_DRIVER_API, kProbeCall);
  collector().resources.set_reporting(settings.wants("resources"));
  for (auto id : {CUPTI_CBID_RESOURCE_STREAM_CREATED, CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING,
                  CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING}) {
    set_callback(settings.wants("resources"), CUPTI_CB_DOMAIN_RESOURCE, id);
  }
  for (auto id : {CUPTI_CBID_SYNCHRONIZE_STREAM_SYNCHRONIZED, CUPTI_CBID_SYNCHRONIZE_CONTEXT_SYNCHRONIZED}) {
    set_callback(settings.wants("sync_points"), CUPTI_CB_DOMAIN_SYNCHRONIZE, id);
  }
  if (works) return {};
  return Notice{code::kCallsRefused,
                "CUPTI will not report API calls here, so work has no launch or range. The rest is still traced."};
}

bool Subscription::set_callback(bool on, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  return cupti().EnableCallback(on, handle_, domain, id) == CUPTI_SUCCESS;
}

// Returns false if API callbacks do not work at all. CUPTI still names calls that it no longer traces, and refuses to
// enable those, so only a refusal for cuLaunchKernel counts.
bool Subscription::choose_calls(const Settings& settings) {
  bool works = !collector().calls.of(CUPTI_CB_DOMAIN_DRIVER_API).empty();
  auto chosen = [&](const Label& label) { return !label.text.empty() && settings.calls.count(label.text) != 0; };
  const bool attributing = settings.wants("ranges") || settings.wants("pending") || settings.wants_origins() ||
                           collector().whole_graphs.is_on() ||
                           (settings.wants("collectives") && collector().collectives.is_in_use());
  for (auto domain : kApiDomains) {
    CUpti_CallbackId id = 0;
    for (Call& call : collector().calls.of(domain)) {
      call.reported = chosen(call.name) || chosen(call.group) || chosen(call.domain);
      const bool watched = call.reported || (call.submits && attributing) || is_needed_for_origins(call, settings) ||
                           (call.group.text == "synchronize" && settings.wants("pending")) ||
                           (call.is_of_graph && needs_graph_contents(settings));
      if (call.watched != watched) {
        ++call.generation;
        call.watched = watched;
        const bool essential = domain == CUPTI_CB_DOMAIN_DRIVER_API && id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel;
        works &= set_callback(watched, domain, id) || !essential;
      }
      ++id;
    }
  }
  watches_launches_ = attributing && works;
  return works;
}

bool Subscription::enable_all_api_callbacks() {
  auto enable = [this](auto domain) { return cupti().EnableDomain(1, handle_, domain) == CUPTI_SUCCESS; };
  return std::all_of(std::begin(kApiDomains), std::end(kApiDomains), enable);
}

void Subscription::unsubscribe() {
  for (auto domain : kApiDomains) {
    for (Call& call : collector().calls.of(domain)) call.watched = call.reported = false;
  }
  collector().resources.set_reporting(false);
  collector().origins.disable();
  collector().executables.mark_unchecked();
  if (!handle_) return;
  cupti().EnableAllDomains(0, handle_);
  cupti().Unsubscribe(std::exchange(handle_, nullptr));
}

bool Subscription::still_receives_callbacks() const {
  Probe probe;
  return !probe_enabled_ || !run_probe(probe) || probe.called_back;
}

std::string Subscription::detach() {
  Probe probe{&handle_};
  run_probe(probe);
  if (handle_) return "it did not call back";
  if (probe.finalize_result != CUPTI_SUCCESS) return "it failed to finalize, with " + describe(probe.finalize_result);
  return "";
}

}  // namespace streamprof
