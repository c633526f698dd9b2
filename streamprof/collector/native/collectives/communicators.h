#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>

#include "collectives/operations.h"
#include "common/clock.h"

namespace streamprof {

// A process's place in a communicator. What is not known is -1.
struct Membership {
  int32_t rank = -1, size = -1, device = -1;
};

// One of NCCL's communicators, as this process takes part in it.
//
// NCCL gives no sequence numbers, so calls are counted. A library chooses its NVTX tool once, at its first call, so
// either all of NCCL's calls are seen or none are. That holds during a pause too, but graphs' replays are then missed.
struct Communicator {
  // Counts a call, and returns how many came before it, or -1 if that is not known.
  int64_t count(const Operation& operation, int32_t peer);
  // Takes back the latest call's count, because it did not run.
  void uncount(const Operation& operation, int32_t peer, int64_t sequence);

  // Returns -1 if it is not known.
  int64_t collectives_entered() const { return is_counted ? collectives : -1; }

  // Call when the id turns out to stand for several ranks in this process, whose calls cannot be told apart.
  void mark_shared();

  uint64_t id = 0;  // It is the same on every rank. 0 if this version of NCCL gives none.
  Membership membership;
  int32_t tid = -1;
  bool is_shared = false;
  bool is_counted = true;          // Every call that ran has been counted, and no other.
  bool is_blocking = false;        // It is known to launch on the thread that calls it.
  bool is_in_graph = false;        // One of its calls has been captured.
  bool was_called_untraced = false;
  bool was_searched_for = false;   // See `read_membership`.
  bool is_destroyed = false;
  bool has_changed = true;         // Since it was last reported.
  Steady::time_point reported_at;

  int64_t collectives = 0;
  std::map<std::pair<Operation::Kind, int32_t>, int64_t> transfers;  // Sends and receives, by peer.
};

// The communicators that exist. Its owner's lock guards it.
class Communicators {
 public:
  using Table = std::map<uint64_t, std::shared_ptr<Communicator>>;

  // Notes the end of a call that makes a communicator. A non-blocking one, or one in a group, has no id yet.
  void on_created(uint64_t id, const Membership& membership, bool has_several_ranks_here);

  // Returns the communicator, which is added if it is new.
  std::shared_ptr<Communicator> get(uint64_t id);

  Table& all() { return table_; }

 private:
  static constexpr size_t kMaxCommunicators = 4096;

  Table table_;
  std::set<int32_t> devices_;  // Those on which communicators have been made.
  bool has_overflowed_ = false;
};

}  // namespace streamprof
