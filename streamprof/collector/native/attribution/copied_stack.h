#pragma once

#include <array>
#include <random>
#include <vector>

#include "attribution/frame_reader.h"
#include "attribution/stack_table.h"

namespace streamprof {

// Follows the stack of another thread, which goes on running while it is read.
//
// Its frames are copied three times, microseconds apart, and only the outer frames on which all copies agree are kept.
// So a sample may lack calls that are shorter than that. A call is put under a line that did not make it only if all
// copies are torn in the same way. Each takes its parts in a random order, since copies that were made alike would fall
// into step with a loop of short calls.
class CopiedStack {
 public:
  // `salt` keeps keys apart between processes, since forked ones put different code at the same addresses.
  CopiedStack(pid_t pid, uint64_t salt) : salt_(salt), frames_(kCopies, CopiedMemory(pid)), objects_(pid) {}

  // Returns false if no copy held together. The id is then 0.
  bool update(const PythonBuild& python, Address thread_state, Address pthread);

  // 0 if the thread has no frames.
  StackId id() const { return id_; }

  // Whether the thread stayed on one instruction during the last update.
  bool was_still() const { return was_still_; }

 private:
  // More copies are less often torn alike, but take longer: with five, most calls of 25 microseconds are lost.
  static constexpr size_t kCopies = 3;
  static constexpr size_t kMiddle = kCopies / 2;

  struct Walk {
    WalkResult result;
    std::vector<RawFrame> frames;  // Innermost first.

    bool holds_together() const { return result != WalkResult::Broken; }
  };
  using Walks = std::array<Walk, kCopies>;

  bool mend_broken(const PythonBuild& python, Walks& walks);
  static bool keep_agreed_frames(const Walk& first, Walk& second);
  uint64_t key_of(const Walk& walk) const;

  uint64_t salt_;
  std::vector<CopiedMemory> frames_;
  CopiedMemory objects_;
  std::minstd_rand order_;
  uint64_t key_ = 0;
  StackId id_ = 0;
  bool was_still_ = false;
  bool was_unchanged_ = false;
};

}  // namespace streamprof
