#include "cupti/enabled_kinds.h"

#include <utility>

#include "collector.h"
#include "cupti/activity_kinds.h"

namespace streamprof {

using Enabled = ActivityKind::Enabled;

void EnabledKinds::enable_gpu_work() {
  gpu_work_ = true;
  for (const ActivityKind& row : activity_kinds()) {
    if (row.enabled == Enabled::Always) check(cupti().ActivityEnable(row.kind), "enable activity records");
  }
}

MaybeNotice EnabledKinds::configure(const Settings& settings, bool cuda_initialized) {
  MaybeNotice refusal;
  for (const ActivityKind& row : activity_kinds()) {
    if (row.enabled != Enabled::ByOption) continue;
    const bool wanted = settings.wants(row.option) && (cuda_initialized || !row.prepare);
    if (wanted == optional_[row.kind]) continue;
    CUptiResult result = wanted && row.prepare ? row.prepare() : CUPTI_SUCCESS;
    if (result == CUPTI_SUCCESS) result = (wanted ? cupti().ActivityEnable : cupti().ActivityDisable)(row.kind);
    optional_[row.kind] = wanted && result == CUPTI_SUCCESS;
    if (wanted && result != CUPTI_SUCCESS) {
      refusal = Notice{code::kCaptureRefused, std::string("CUPTI cannot capture ") + row.option + " here (" +
                                                  describe(result) + "). The rest is still traced."};
    }
  }
  return refusal;
}

void EnabledKinds::disable_all() {
  if (!std::exchange(gpu_work_, false)) return;
  configure(Settings{}, false);
  collector().whole_graphs.end();
  for (const ActivityKind& row : activity_kinds()) {
    if (row.enabled == Enabled::Always) cupti().ActivityDisable(row.kind);
  }
}

}  // namespace streamprof
