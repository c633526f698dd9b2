#include "attribution/copied_stack.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "collector.h"

namespace streamprof {
namespace {

constexpr int kAttempts = 4;

}  // namespace

// A walk breaks if its innermost frame was a generator that has yielded since, and so no longer leads to its caller.
// Such a copy is read at the places that another walk has found. Returns false if every walk broke.
bool CopiedStack::mend_broken(const PythonBuild& python, Walks& walks) {
  const auto whole = std::find_if(walks.begin(), walks.end(), std::mem_fn(&Walk::holds_together));
  if (whole == walks.end()) return false;
  for (size_t i = 0; i < kCopies; ++i) {
    if (walks[i].holds_together()) continue;
    walks[i] = {whole->result, FrameReader(python, frames_[i], objects_).read_again(whole->frames)};
  }
  return true;
}

// Removes the inner frames of `second` that `first` does not confirm. Returns false if they agree on nothing.
bool CopiedStack::keep_agreed_frames(const Walk& first, Walk& second) {
  if (first.result != second.result) return false;
  if (first.frames.empty() && second.frames.empty()) return true;
  auto one = first.frames.rbegin();
  auto other = second.frames.rbegin();
  while (one != first.frames.rend() && other != second.frames.rend() && one->address == other->address &&
         one->code_identity == other->code_identity) {
    // A frame that has moved on is right in itself, but whatever it calls may belong to either line.
    if ((one++)->instruction != (other++)->instruction) break;
  }
  second.frames.erase(second.frames.begin(), other.base());
  return !second.frames.empty();
}

uint64_t CopiedStack::key_of(const Walk& walk) const {
  uint64_t key = salt_;
  for (const RawFrame& frame : walk.frames) key = extend_key(key, frame);
  return key + (walk.result == WalkResult::TooDeep);
}

bool CopiedStack::update(const PythonBuild& python, Address thread_state, Address pthread) {
  StackTable& table = collector().stacks;
  auto walk = [&](CopiedMemory& frames) {
    Walk out;
    out.result = FrameReader(python, frames, objects_).walk(thread_state, pthread, [&](const RawFrame& frame) {
      out.frames.push_back(frame);
    });
    return out;
  };

  // One copy is enough to show that a stack is still the same.
  if (std::exchange(was_unchanged_, false)) {
    frames_[0].refresh();
    objects_.refresh();
    const Walk again = walk(frames_[0]);
    id_ = again.frames.empty() ? 0 : table.find(key_);
    if (again.holds_together() && key_of(again) == key_ && (again.frames.empty() || id_ != 0)) {
      return was_unchanged_ = was_still_ = true;
    }
  }

  for (int attempt = 1; attempt <= kAttempts; ++attempt) {
    for (CopiedMemory& copy : frames_) copy.refresh(&order_);
    objects_.refresh();
    Walks walks;
    std::transform(frames_.begin(), frames_.end(), walks.begin(), walk);
    auto all_walks = [&](auto is_so) { return std::all_of(walks.begin(), walks.end(), is_so); };
    const uint64_t first_key = key_of(walks[0]);
    was_still_ = all_walks([&](const Walk& one) { return one.holds_together() && key_of(one) == first_key; });
    if (!mend_broken(python, walks)) continue;
    // Frames in a place that was not expected were copied late. The next attempt copies them with the rest.
    const bool copied_together =
        std::all_of(frames_.begin(), frames_.end(), std::mem_fn(&CopiedMemory::is_from_one_copy));
    if (!copied_together && !was_still_ && attempt < kAttempts) continue;
    Walk kept = walks[kMiddle];
    if (!all_walks([&](const Walk& other) { return keep_agreed_frames(other, kept); })) continue;

    const uint64_t key = key_of(kept);
    was_unchanged_ = was_still_ && key == key_;
    key_ = key;
    if (kept.frames.empty()) return id_ = 0, true;
    id_ = table.find(key);
    if (id_ == 0 && table.has_room()) {
      FrameReader reader(python, frames_[kMiddle], objects_);
      id_ = table.add(key, reader.describe(kept.frames, kept.result == WalkResult::TooDeep));
    }
    return id_ != 0;
  }
  return id_ = 0, false;
}

}  // namespace streamprof
