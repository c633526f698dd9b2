#include "collectives/communicators.h"

namespace streamprof {
namespace {

constexpr size_t kMaxTransferCounts = 1 << 16;

}  // namespace

int64_t Communicator::count(const Operation& operation, int32_t peer) {
  has_changed = true;
  if (transfers.size() == kMaxTransferCounts) is_counted = false;
  if (!is_counted) return -1;
  return operation.kind == Operation::Kind::Collective ? collectives++ : transfers[{operation.kind, peer}]++;
}

void Communicator::uncount(const Operation& operation, int32_t peer, int64_t sequence) {
  has_changed = true;
  if (!is_counted) return;
  int64_t& counted = operation.kind == Operation::Kind::Collective ? collectives : transfers[{operation.kind, peer}];
  is_counted = --counted == sequence;
}

void Communicator::mark_shared() {
  is_shared = was_searched_for = true;
  is_counted = false;
  membership.rank = membership.device = -1;
}

void Communicators::on_created(uint64_t id, const Membership& membership, bool has_several_ranks_here) {
  if (devices_.size() < 2 && membership.device >= 0) devices_.insert(membership.device);
  if (id == 0) return;
  const auto found = table_.find(id);
  if (found != table_.end() && !found->second->is_destroyed) {
    if (found->second->membership.size != membership.size) found->second->membership.size = -1;
    return found->second->mark_shared();
  }
  if (found == table_.end() && table_.size() >= kMaxCommunicators) return void(has_overflowed_ = true);
  auto made = std::make_shared<Communicator>();
  made->id = id;
  made->membership = membership;
  // A split gives no rank. It may also be non-blocking even though its parent made it at once.
  made->is_blocking = membership.rank >= 0;
  if (has_several_ranks_here) made->mark_shared();
  table_[id] = std::move(made);
}

std::shared_ptr<Communicator> Communicators::get(uint64_t id) {
  if (const auto found = table_.find(id); found != table_.end()) return found->second;
  auto made = std::make_shared<Communicator>();
  made->id = id;
  has_overflowed_ |= table_.size() >= kMaxCommunicators;
  // Its creation was not seen with its id. If the process uses several GPUs, it may have a rank on each.
  if (id == 0 || devices_.size() > 1 || has_overflowed_) made->mark_shared();
  if (table_.size() < kMaxCommunicators) table_.emplace(id, made);
  return made;
}

}  // namespace streamprof
