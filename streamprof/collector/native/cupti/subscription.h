#pragma once

#include <cupti.h>

#include <string>

#include "common/notice.h"
#include "common/settings.h"

namespace streamprof {

// Our subscription to CUPTI's callback API, and the choice of callbacks. CUPTI allows one subscriber in a process.
// The callbacks never touch this object, so they can safely arrive after it has been destroyed.
class Subscription {
 public:
  Subscription() = default;
  Subscription(const Subscription&) = delete;

  // Throws if another tool has subscribed. Returns a notice if it had to switch to a CUPTI with known faults.
  MaybeNotice subscribe();

  // Turns callbacks on and off to match the settings. Returns a notice if CUPTI refused those for API calls.
  MaybeNotice configure(const Settings& settings);

  // Whether kernel launches have callbacks, which following collectives needs.
  bool watches_launches() const { return watches_launches_; }

  // Enables the callbacks of all API calls until the subscription ends, so that the gate can hold any call.
  // Returns false if CUPTI refuses.
  bool enable_all_api_callbacks();

  // Call before destroying this object. It is safe even if `subscribe` failed.
  void unsubscribe();

  // Makes a driver call. Returns false if no callback comes for it, as happens after another tool has finalized CUPTI.
  bool still_receives_callbacks() const;

  // Call after another tool has finalized CUPTI, which makes the subscription's handle invalid.
  void forget_handle() { handle_ = nullptr; }

  // Unsubscribes and finalizes CUPTI, which is the only way to restore the speed of launches. The gate must be sealed.
  // Returns why it failed, or an empty string.
  std::string detach();

 private:
  bool set_callback(bool on, CUpti_CallbackDomain domain, CUpti_CallbackId id);
  bool choose_calls(const Settings& settings);

  CUpti_SubscriberHandle handle_ = nullptr;
  bool probe_enabled_ = false;
  bool watches_launches_ = false;
};

}  // namespace streamprof
