#include "attribution/graph_contents.h"

#include <map>
#include <tuple>
#include <utility>

namespace streamprof {
namespace {

// The nodes that do not fit in this much text are counted together, under an empty name.
constexpr size_t kMaxTextBytes = 1 << 20;

auto key_of(const CapturedNode& node) { return std::tuple(node.name, node.origin.stack, node.origin.operator_name); }

}  // namespace

GraphContents::GraphContents(const std::vector<std::pair<uint64_t, CapturedNode>>& nodes) {
  std::map<decltype(key_of({})), int64_t> counts;
  for (const auto& [id, node] : nodes) {
    ++counts[key_of(node)];
    kernels += node.is_kernel;
  }
  int64_t others = 0;
  for (const auto& [id, node] : nodes) {
    const int64_t count = std::exchange(counts[key_of(node)], 0);
    if (count == 0 || !node.name) continue;
    if (text.size() >= kMaxTextBytes) {
      others += count;
      continue;
    }
    const char* operator_name = node.origin.operator_name ? node.origin.operator_name : "";
    text += std::to_string(count) + '\t' + std::to_string(node.origin.stack) + '\t' + operator_name + '\t';
    for (const char* letter = node.name; *letter; ++letter) text += *letter == '\n' ? ' ' : *letter;
    text += '\n';
  }
  if (others != 0) text += std::to_string(others) + "\t0\t\t\n";
}

uint64_t GraphContentsTable::number_of(const std::shared_ptr<const GraphContents>& contents) {
  std::lock_guard lock(mutex_);
  if (defined_ - contents->defined_as < kMaxAge) return contents->defined_as;
  if (unsent_.size() == kMaxAge) return 0;
  unsent_.emplace_back(defined_ + 1, contents);
  return contents->defined_as = ++defined_;
}

std::deque<Frame> GraphContentsTable::take_definitions() {
  std::unique_lock lock(mutex_);
  const auto unsent = std::exchange(unsent_, {});
  lock.unlock();
  std::deque<Frame> frames;
  for (const auto& [number, contents] : unsent) {
    Frame& frame = frames.emplace_back();
    frame.add(GraphContentsRecord{number, frame.text(contents->text)});
  }
  return frames;
}

void GraphContentsTable::restart() {
  std::lock_guard lock(mutex_);
  unsent_.clear();
  defined_ += kMaxAge;
}

}  // namespace streamprof
