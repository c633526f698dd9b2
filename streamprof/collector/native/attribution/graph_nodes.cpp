#include "attribution/graph_nodes.h"

#include <algorithm>

#include "collector.h"

namespace streamprof {
namespace {

std::optional<uint64_t> id_of(CUgraphNode node) {
  uint64_t id;
  if (!node || !cupti().GetGraphNodeId || cupti().GetGraphNodeId(node, &id) != CUPTI_SUCCESS) return {};
  return id;
}

const OpenCall* innermost_call(const Thread& thread) {
  return thread.calls.empty() || thread.calls.back().is_stale() ? nullptr : &thread.calls.back();
}

}  // namespace

bool GraphNodes::on_callback(CUpti_CallbackId id, const CUpti_ResourceData& data) {
  if (std::find(std::begin(kCallbacks), std::end(kCallbacks), id) == std::end(kCallbacks)) return false;
  const auto* graph = static_cast<const CUpti_GraphData*>(data.resourceDescriptor);
  const auto node = graph ? id_of(graph->node) : std::nullopt;
  if (!node) return true;
  if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING) {
    on_destroyed(*node);
  } else if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED) {
    on_created(*node);
  } else if (const auto original = id_of(graph->originalNode)) {
    on_cloned(*node, *original);
  }
  return true;
}

void GraphNodes::on_created(uint64_t node_id) {
  Thread& thread = *collector().threads.current();
  const OpenCall* open = innermost_call(thread);
  // The driver also creates nodes as it instantiates or launches a graph, but work does not come from those calls.
  if (!open || !open->call->may_add_node) return;
  CapturedNode node;
  node.origin = open->origin;
  if (open->call->names_kernel) node.collectives = collector().collectives.on_captured(thread);
  if (collector().whole_graphs.is_on()) {
    node.name = open->call->node_name;
    node.is_kernel = node.name == kUnnamedKernel;
    if (open->call->names_kernel) thread.unnamed_node = node_id;
  }
  if (!node.origin.is_known() && !node.collectives && !node.name) return;
  std::lock_guard lock(mutex_);
  node.order = ++captured_;
  add(node_id, std::move(node));
}

void GraphNodes::name_kernel(uint64_t node_id, const char* name) {
  std::lock_guard lock(mutex_);
  const auto node = nodes_.find(node_id);
  if (node == nodes_.end() || !name || (name_bytes_ >= kMaxNameBytes && !names_.count(name))) return;
  const auto [stored, is_new] = names_.emplace(name);
  if (is_new) name_bytes_ += stored->size() + sizeof *stored;
  node->second.name = stored->c_str();
}

void GraphNodes::on_cloned(uint64_t node_id, uint64_t original_id) {
  Thread& thread = *collector().threads.current();
  const OpenCall* open = innermost_call(thread);
  std::lock_guard lock(mutex_);
  const auto original = nodes_.find(original_id);
  if (original == nodes_.end()) return;
  CapturedNode node = original->second;
  node.original_id = original_id;
  add(node_id, std::move(node));
  if (open && open->call->graph_role == GraphRole::Instantiate) thread.instantiated_nodes.push_back(node_id);
}

Origin GraphNodes::origin_of_work(uint64_t node_id, const Origin& launch) {
  if (node_id == 0) return launch;
  std::lock_guard lock(mutex_);
  const auto found = nodes_.find(node_id);
  const bool is_known = found != nodes_.end() && found->second.origin.is_known();
  return is_known ? collector().origins.without_unwanted_parts(found->second.origin) : launch;
}

std::vector<std::pair<uint64_t, CapturedNode>> GraphNodes::find_final(const std::vector<uint64_t>& node_ids) {
  std::vector<std::pair<uint64_t, CapturedNode>> found;
  std::unordered_set<uint64_t> originals;
  std::lock_guard lock(mutex_);
  for (auto id = node_ids.rbegin(); id != node_ids.rend(); ++id) {
    const auto node = nodes_.find(*id);
    if (node == nodes_.end()) continue;
    if (originals.insert(*id).second) found.emplace_back(*node);
    originals.insert(node->second.original_id);
  }
  return found;
}

void GraphNodes::add(uint64_t node_id, CapturedNode node) {
  if (nodes_.size() >= kMaxNodes) {
    // A node's id starts with its graph's, and those count upwards.
    std::vector<uint64_t> ids;
    for (const auto& entry : nodes_) ids.push_back(entry.first);
    const auto middle = ids.begin() + ids.size() / 2;
    std::nth_element(ids.begin(), middle, ids.end());
    std::for_each(ids.begin(), middle, [this](uint64_t id) { nodes_.erase(id); });
  }
  nodes_[node_id] = std::move(node);
}

void GraphNodes::on_destroyed(uint64_t node_id) {
  std::lock_guard lock(mutex_);
  if (nodes_.count(node_id) == 0) return;
  destroyed_.push_back(node_id);
  if (destroyed_.size() <= kMaxDestroyed) return;
  nodes_.erase(destroyed_.front());
  destroyed_.pop_front();
}

StackTable::Ids GraphNodes::stacks() {
  std::lock_guard lock(mutex_);
  StackTable::Ids ids;
  for (const auto& [id, node] : nodes_) {
    ids.insert(node.origin.stack);
    if (!node.collectives) continue;
    for (const CollectiveCall& call : *node.collectives) ids.insert(call.origin.stack);
  }
  return ids;
}

void GraphNodes::clear() {
  std::lock_guard lock(mutex_);
  nodes_.clear();
  destroyed_.clear();
}

}  // namespace streamprof
