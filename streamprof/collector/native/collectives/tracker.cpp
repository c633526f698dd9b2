#include "collectives/tracker.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "collectives/records.h"
#include "collector.h"

namespace streamprof {
namespace {

// How often a communicator is reported while it is in use, and otherwise.
constexpr Millis kBusyInterval{450}, kIdleInterval{1'950};

bool is_nccls(const char* kernel) { return kernel && std::strstr(kernel, "nccl"); }

bool may_launch_later(const CollectiveCall& call) {
  const Communicator& communicator = *call.communicator;
  const bool moves_data = call.message_bytes != 0 || call.operation->kind != Operation::Kind::Collective;
  return !communicator.is_blocking && communicator.membership.size != 1 && moves_data;
}

}  // namespace

void CollectiveTracker::set_tracing(bool on) noexcept {
  std::lock_guard lock(mutex_);
  if (!is_tracing_.exchange(on) || on) return;
  for (auto group = unfinished_.begin(); group != unfinished_.end();) {
    // Whether a group that is still being launched runs or is captured will not be seen.
    for (auto& call : group->second.calls) call.communicator->was_called_untraced |= group->second.kernels.empty();
    group = finish(group);
  }
  for (auto& [id, communicator] : communicators_.all()) communicator->is_counted &= !communicator->is_in_graph;
}

void CollectiveTracker::on_created(uint64_t id, const Membership& membership, bool has_several_ranks_here) {
  std::lock_guard lock(mutex_);
  is_in_use_ = true;
  communicators_.on_created(id, membership, has_several_ranks_here);
}

void CollectiveTracker::on_destroyed(uint64_t id) {
  std::lock_guard lock(mutex_);
  const auto found = communicators_.all().find(id);
  if (id == 0 || found == communicators_.all().end()) return;
  Communicator& communicator = *found->second;
  stop_awaiting(communicator);
  communicator.is_destroyed = communicator.has_changed = true;
  if (!is_tracing()) communicators_.all().erase(found);
}

bool CollectiveTracker::should_search_for(uint64_t id) {
  if (!is_tracing()) return false;
  std::lock_guard lock(mutex_);
  const auto communicator = communicators_.get(id);
  return communicator->membership.rank < 0 && !std::exchange(communicator->was_searched_for, true);
}

void CollectiveTracker::on_found(uint64_t id, const Membership& membership) {
  std::lock_guard lock(mutex_);
  const auto communicator = communicators_.get(id);
  const int32_t device = communicator->membership.device;
  if (!communicator->is_shared && (device < 0 || device == membership.device)) communicator->membership = membership;
}

void CollectiveTracker::on_call(Thread& thread, uint64_t id, CollectiveCall call) {
  std::lock_guard lock(mutex_);
  if (!is_in_use()) is_in_use_ = true;
  call.communicator = communicators_.get(id);
  Communicator& communicator = *call.communicator;
  communicator.tid = thread.tid;
  if (!is_tracing()) {
    communicator.count(*call.operation, call.peer);
    communicator.was_called_untraced = true;
    return;
  }
  // NCCL requires the previous call on a communicator to have been launched by now.
  stop_awaiting(communicator);
  auto group = unfinished_.find(thread.collectives.group);
  if (group != unfinished_.end() && (!group->second.is_open || unfinished_calls_ >= kMaxUnfinishedCalls)) {
    if (group->second.is_open) finish(group);
    group = unfinished_.end();
  }
  if (group == unfinished_.end()) {
    group = add_group(thread);
    group->second.is_open = true;
    thread.collectives.group = group->first;
  }
  add_call(group->second, std::move(call));
}

void CollectiveTracker::begin_launching(Thread& thread) {
  if (thread.collectives.group == 0) return;
  thread.collectives.is_launching = true;
  std::lock_guard lock(mutex_);
  const auto group = unfinished_.find(thread.collectives.group);
  if (group == unfinished_.end()) return;
  const CollectiveCalls& calls = group->second.calls;
  if (std::any_of(calls.begin(), calls.end(), may_launch_later)) awaiting_launch_.insert(group->first);
}

void CollectiveTracker::end_launching(Thread& thread, bool runs) {
  thread.collectives.is_launching = false;
  const uint64_t serial = std::exchange(thread.collectives.group, 0);
  if (serial == 0) return;
  std::lock_guard lock(mutex_);
  const auto group = unfinished_.find(serial);
  if (group == unfinished_.end()) return;
  group->second.is_open = false;
  if (!runs) take_back_calls(group->second);
  finish_if_done(group);
}

void CollectiveTracker::on_kernel_launch(Thread& thread, uint32_t correlation_id, const char* kernel) {
  ThreadCollectives& own = thread.collectives;
  // Only a thread that NCCL has made for the purpose launches its kernels outside its ranges.
  if (!own.is_launching && (own.is_caller || !is_nccls(kernel))) return;
  std::lock_guard lock(mutex_);
  if (!own.is_launching) {
    const auto awaiting = std::exchange(awaiting_launch_, {});
    if (awaiting.size() != 1) {
      // There is no telling which of them this is, so none gets its times.
      for (uint64_t serial : awaiting) finish_if_done(unfinished_.find(serial));
      return;
    }
    own.group = *awaiting.begin();
    own.is_launching = true;
  }
  const auto group = unfinished_.find(own.group);
  if (group == unfinished_.end()) return;
  awaiting_launch_.erase(group->first);
  for (auto& call : group->second.calls) {
    Communicator& communicator = *call.communicator;
    communicator.is_blocking |= own.is_caller;
    if (communicator.membership.device < 0 && !communicator.is_shared) communicator.membership.device = thread.device;
  }
  add_kernel(group, correlation_id, 0);
}

// Copies in place of kernels, as with copy engines, also show that no other thread is going to launch the group.
void CollectiveTracker::on_other_launch(const Thread& thread) {
  if (!thread.collectives.is_launching || !thread.collectives.is_caller) return;
  std::lock_guard lock(mutex_);
  awaiting_launch_.erase(thread.collectives.group);
}

std::shared_ptr<const CollectiveCalls> CollectiveTracker::on_captured(Thread& thread) {
  if (!thread.collectives.is_launching) return nullptr;
  std::lock_guard lock(mutex_);
  const auto found = unfinished_.find(thread.collectives.group);
  if (found == unfinished_.end()) return nullptr;
  CollectiveGroup& group = found->second;
  if (!group.captured) {
    group.captured = std::make_shared<const CollectiveCalls>(group.calls);
    for (auto& call : group.calls) call.communicator->is_in_graph = true;
    take_back_calls(group);
  }
  return group.captured;
}

void CollectiveTracker::on_replay(const Thread& thread, uint32_t correlation_id,
                                  const std::vector<CollectiveNode>& nodes) {
  std::lock_guard lock(mutex_);
  if (!is_tracing()) return;
  const bool is_whole = collector().whole_graphs.is_on();
  const CollectiveCalls* previous = nullptr;
  auto group = unfinished_.end();
  for (const CollectiveNode& node : nodes) {
    if (node.calls.get() != previous) {
      if (!is_whole || !previous) group = add_group(thread);
      group->second.is_whole_graph = is_whole;
      for (const CollectiveCall& call : *node.calls) add_replayed_call(group->second, call);
      previous = node.calls.get();
    }
    if (!is_whole || group->second.kernels.empty()) add_kernel(group, correlation_id, is_whole ? 0 : node.id);
  }
}

void CollectiveTracker::on_graph_ended(const EndedWork& work) {
  std::lock_guard lock(mutex_);
  const auto graph = kernels_.find({work.correlation_id, 0});
  if (graph != kernels_.end()) finish(unfinished_.find(graph->second));
}

void CollectiveTracker::on_kernel_ended(const EndedWork& work, const char* name) {
  if (!is_nccls(name)) return;
  std::lock_guard lock(mutex_);
  const auto kernel = kernels_.find({work.correlation_id, work.graph_id != 0 ? work.node_id : 0});
  if (kernel == kernels_.end()) {
    if (work.graph_id == 0 || !is_tracing()) return;
    // This replay was not counted, as happens if the graph was built while we were not tracing.
    for (auto& [id, one] : communicators_.all()) one->is_counted &= !one->was_called_untraced && !one->is_in_graph;
    return;
  }
  const auto found = unfinished_.find(kernel->second);
  kernels_.erase(kernel);
  CollectiveGroup& group = found->second;
  const bool is_first = group.kernels_ended++ == 0;
  group.is_timed &= 0 < work.span.start_ns && work.span.start_ns <= work.span.end_ns;
  group.start_ns = is_first ? work.span.start_ns : std::min(group.start_ns, work.span.start_ns);
  group.end_ns = std::max(group.end_ns, work.span.end_ns);
  if (is_first) group.device = work.device, group.stream = work.stream, group.graph_id = work.graph_id;
  finish_if_done(found);
}

void CollectiveTracker::finish_before(uint64_t position) {
  if (!is_in_use()) return;
  std::lock_guard lock(mutex_);
  for (auto found = unfinished_.begin(); found != unfinished_.end();) {
    const CollectiveGroup& group = found->second;
    const bool is_launched = !group.is_open && !group.kernels.empty();
    // Later groups are left for a later call, so that a long queue is not searched at every flush.
    if (is_launched && group.after_launches > position) break;
    found = is_launched ? finish(found) : std::next(found);
  }
}

void CollectiveTracker::lose_counts(const std::vector<CollectiveNode>& nodes) {
  std::lock_guard lock(mutex_);
  for (const CollectiveNode& node : nodes) {
    for (const CollectiveCall& call : *node.calls) call.communicator->is_counted = false;
  }
}

void CollectiveTracker::lose_counts() noexcept {
  std::lock_guard lock(mutex_);
  for (auto& [id, communicator] : communicators_.all()) communicator->is_counted = false;
}

void CollectiveTracker::describe_communicators(Frame& frame, bool all) {
  std::lock_guard lock(mutex_);
  if (!is_tracing()) return;
  std::map<const Communicator*, UnfinishedCall> oldest;
  for (const auto& [serial, group] : unfinished_) {
    for (const auto& call : group.calls) oldest.try_emplace(call.communicator.get(), UnfinishedCall{&group, &call});
  }
  const auto now = Steady::now();
  auto& table = communicators_.all();
  for (auto entry = table.begin(); entry != table.end();) {
    Communicator& communicator = *entry->second;
    const UnfinishedCall unfinished = oldest[&communicator];
    const bool is_gone = communicator.is_destroyed && !unfinished.call;
    const Millis interval = unfinished.call || communicator.has_changed ? kBusyInterval : kIdleInterval;
    if (!communicator.is_shared && (all || is_gone || now - communicator.reported_at >= interval)) {
      frame.add(describe(frame, communicator, unfinished, is_gone));
      communicator.reported_at = now;
      communicator.has_changed = false;
    }
    entry = is_gone ? table.erase(entry) : std::next(entry);
  }
}

CollectiveTracker::Groups::iterator CollectiveTracker::add_group(const Thread& thread) {
  if (unfinished_calls_ >= kMaxUnfinishedCalls || unfinished_.size() >= kMaxUnfinishedCalls) {
    finish(std::prev(unfinished_.end()));
  }
  const auto group = unfinished_.try_emplace(unfinished_.end(), ++last_serial_);
  group->second.called_ns = now_ns();
  group->second.tid = thread.tid;
  return group;
}

void CollectiveTracker::add_call(CollectiveGroup& group, CollectiveCall call) {
  call.sequence = call.communicator->count(*call.operation, call.peer);
  group.calls.push_back(std::move(call));
  ++unfinished_calls_;
}

void CollectiveTracker::add_replayed_call(CollectiveGroup& group, const CollectiveCall& captured) {
  captured.communicator->tid = group.tid;
  auto shares_communicator = [&](const CollectiveCall& other) { return other.communicator == captured.communicator; };
  if (group.is_whole_graph && std::any_of(group.calls.begin(), group.calls.end(), shares_communicator)) {
    captured.communicator->count(*captured.operation, captured.peer);
  } else {
    add_call(group, captured);
    group.calls.back().origin = collector().origins.without_unwanted_parts(captured.origin);
  }
}

void CollectiveTracker::add_kernel(Groups::iterator group, uint32_t correlation_id, uint64_t node_id) {
  group->second.kernels.emplace_back(correlation_id, node_id);
  group->second.after_launches = collector().launches.next_position();
  kernels_[{correlation_id, node_id}] = group->first;
}

void CollectiveTracker::take_back_calls(CollectiveGroup& group) {
  std::for_each(group.calls.rbegin(), group.calls.rend(), [](const CollectiveCall& call) {
    call.communicator->uncount(*call.operation, call.peer, call.sequence);
  });
  unfinished_calls_ -= group.calls.size();
  group.calls.clear();
}

void CollectiveTracker::stop_awaiting(const Communicator& communicator) {
  auto is_its = [&](const CollectiveCall& call) { return call.communicator.get() == &communicator; };
  for (auto serial = awaiting_launch_.begin(); serial != awaiting_launch_.end();) {
    const auto group = unfinished_.find(*serial++);
    if (std::none_of(group->second.calls.begin(), group->second.calls.end(), is_its)) continue;
    awaiting_launch_.erase(group->first);
    finish_if_done(group);
  }
}

void CollectiveTracker::finish_if_done(Groups::iterator found) {
  const CollectiveGroup& group = found->second;
  const bool has_ended = group.captured || group.kernels_ended == group.kernels.size();
  if (!group.is_open && has_ended && !awaiting_launch_.count(found->first)) finish(found);
}

CollectiveTracker::Groups::iterator CollectiveTracker::finish(Groups::iterator found) noexcept {
  const CollectiveGroup& group = found->second;
  for (const auto& key : group.kernels) {
    const auto kernel = kernels_.find(key);
    if (kernel != kernels_.end() && kernel->second == found->first) kernels_.erase(kernel);
  }
  for (const CollectiveCall& call : group.calls) {
    call.communicator->has_changed = true;
    if (!group.is_whole_graph) send_collective(group, call);
  }
  unfinished_calls_ -= group.calls.size();
  awaiting_launch_.erase(found->first);
  return unfinished_.erase(found);
}

}  // namespace streamprof
