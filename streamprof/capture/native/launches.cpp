#include "launches.h"

namespace streamprof {

void LaunchIndex::add(uint32_t correlation_id, Launch launch) {
  std::lock_guard lock(mutex_);
  if (order_.size() == kLimit) {
    launches_.erase(order_.front());
    order_.pop_front();
  }
  order_.push_back(correlation_id);
  ++next_;
  launches_.insert_or_assign(correlation_id, std::move(launch));
}

Launch LaunchIndex::find(uint32_t correlation_id) noexcept {
  std::lock_guard lock(mutex_);
  auto found = launches_.find(correlation_id);
  return found == launches_.end() ? Launch{} : found->second;
}

int64_t LaunchIndex::oldest_time_ns() {
  std::lock_guard lock(mutex_);
  auto oldest = order_.empty() ? launches_.end() : launches_.find(order_.front());
  return oldest == launches_.end() ? INT64_MAX : oldest->second.time_ns;
}

void LaunchIndex::retire_before(uint64_t place) {
  for (;;) {
    // One at a time, and freed outside the lock, which launching threads are waiting for.
    decltype(launches_)::node_type retired;
    std::lock_guard lock(mutex_);
    if (order_.empty() || next_ - order_.size() >= place) return;
    retired = launches_.extract(order_.front());
    order_.pop_front();
  }
}

LaunchIndex& launches() {
  static auto* instance = new LaunchIndex;
  return *instance;
}

}  // namespace streamprof
