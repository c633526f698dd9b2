#include "attribution/executables.h"

#include <algorithm>
#include <utility>

#include "collector.h"

namespace streamprof {
namespace {

// Every call with a `graph_role` takes the executable graph first, or else the place to store it.
template <class Type>
Type first_argument(const CUpti_CallbackData& data) {
  return data.functionParams ? *static_cast<const Type*>(data.functionParams) : nullptr;
}

uint32_t id_of(CUgraphExec handle) {
  uint32_t id;
  return cupti().GetGraphExecId && cupti().GetGraphExecId(handle, &id) == CUPTI_SUCCESS ? id : 0;
}

}  // namespace

std::shared_ptr<const Executable> Executables::find_launched(const CUpti_CallbackData& data) {
  if (!ever_used_.load(std::memory_order_relaxed)) return nullptr;
  const auto handle = first_argument<CUgraphExec>(data);
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(handle);
  if (found == entries_.end()) return nullptr;
  const Entry entry = found->second;
  found->second.is_checked = true;
  lock.unlock();
  if (entry.is_checked || (entry.id != 0 && entry.id == id_of(handle))) return entry.contents;
  return remove(handle), nullptr;
}

void Executables::on_returned(Thread& thread, const Call& call, const CUpti_CallbackData& data, bool succeeded) {
  const std::vector<uint64_t> node_ids = std::exchange(thread.instantiated_nodes, {});
  if (!succeeded) return;
  if (call.graph_role == GraphRole::Instantiate) {
    if (const auto* stored = first_argument<const CUgraphExec*>(data)) add(*stored, node_ids);
    return;
  }
  const auto before = remove(first_argument<CUgraphExec>(data));
  // After an update its nodes do what another graph's did, and nothing says which is which.
  if (before && call.graph_role == GraphRole::Update) collector().collectives.lose_counts(before->collectives);
}

void Executables::add(CUgraphExec handle, const std::vector<uint64_t>& node_ids) {
  auto nodes = collector().graph_nodes.find_final(node_ids);
  std::sort(nodes.begin(), nodes.end(), [](const auto& a, const auto& b) { return a.second.order < b.second.order; });
  Executable contents;
  for (const auto& [id, node] : nodes) {
    if (node.collectives) contents.collectives.push_back({id, node.collectives});
  }
  if (collector().whole_graphs.is_on() && !nodes.empty()) contents.whole = std::make_shared<GraphContents>(nodes);
  remove(handle);
  if (contents.collectives.empty() && !contents.whole) return;
  Entry entry{std::make_shared<const Executable>(std::move(contents)), id_of(handle), true};
  std::lock_guard lock(mutex_);
  if (entries_.size() < kMaxExecutables) entries_[handle] = std::move(entry);
  ever_used_ = true;
}

std::shared_ptr<const Executable> Executables::remove(CUgraphExec handle) {
  std::lock_guard lock(mutex_);
  auto removed = entries_.extract(handle);
  return removed ? std::move(removed.mapped().contents) : nullptr;
}

void Executables::mark_unchecked() {
  std::lock_guard lock(mutex_);
  for (auto& [handle, entry] : entries_) entry.is_checked = false;
}

void Executables::clear() {
  std::lock_guard lock(mutex_);
  entries_.clear();
}

}  // namespace streamprof
