#include "attribution/python_memory.h"

#include <sys/uio.h>

#include <algorithm>
#include <cerrno>

namespace streamprof {
namespace {

// The most ranges that one system call may copy.
constexpr size_t kMaxRanges = 1024;

iovec range_at(Address address, size_t size) { return {reinterpret_cast<void*>(address), size}; }

}  // namespace

int CopiedMemory::refusal(pid_t pid, Address address) {
  char byte;
  const iovec to{&byte, 1}, from = range_at(address, 1);
  return process_vm_readv(pid, &to, 1, &from, 1, 0) < 0 ? errno : 0;
}

void CopiedMemory::refresh(std::minstd_rand* order) {
  is_from_one_copy_ = true;
  auto is_old = [](const Block& block) { return block.unused_for >= kRefreshesToKeepUnused; };
  blocks_.erase(std::remove_if(blocks_.begin(), blocks_.end(), is_old), blocks_.end());
  if (blocks_.size() > kMaxRanges) blocks_.resize(kMaxRanges);
  bytes_.resize(blocks_.size() * kBlockBytes);
  if (blocks_.empty()) return;

  struct Run {
    size_t first, count;
  };
  std::vector<Run> runs;  // Of adjacent blocks.
  for (size_t i = 0; i < blocks_.size(); ++i) {
    if (i == 0 || blocks_[i - 1].address + kBlockBytes != blocks_[i].address) runs.push_back({i, 0});
    ++runs.back().count;
  }
  if (order) std::shuffle(runs.begin(), runs.end(), *order);

  std::vector<iovec> from;
  from.reserve(runs.size());
  size_t position = 0;
  for (const Run& run : runs) {
    from.push_back(range_at(blocks_[run.first].address, run.count * kBlockBytes));
    for (size_t i = run.first; i < run.first + run.count; ++i, position += kBlockBytes) {
      blocks_[i] = {blocks_[i].address, position, blocks_[i].unused_for + 1};
    }
  }
  const iovec to{bytes_.data(), bytes_.size()};
  // Copying stops at the first block that is no longer mapped.
  const size_t copied = std::max<ssize_t>(process_vm_readv(pid_, &to, 1, from.data(), from.size(), 0), 0);
  auto is_missing = [copied](const Block& block) { return block.position + kBlockBytes > copied; };
  blocks_.erase(std::remove_if(blocks_.begin(), blocks_.end(), is_missing), blocks_.end());
}

const uint8_t* CopiedMemory::block_at(Address address) {
  auto block = std::lower_bound(blocks_.begin(), blocks_.end(), address,
                                [](const Block& other, Address wanted) { return other.address < wanted; });
  if (block == blocks_.end() || block->address != address) {
    is_from_one_copy_ = false;
    const size_t position = bytes_.size();
    if (position >= kMaxBlocks * kBlockBytes) return nullptr;
    bytes_.resize(position + kBlockBytes);
    const iovec to{&bytes_[position], kBlockBytes}, from = range_at(address, kBlockBytes);
    if (process_vm_readv(pid_, &to, 1, &from, 1, 0) != kBlockBytes) return nullptr;
    block = blocks_.insert(block, {address, position, 0});
  }
  block->unused_for = 0;
  return &bytes_[block->position];
}

const uint8_t* CopiedMemory::view(Address address, size_t size) {
  if (address == 0) return nullptr;
  joined_.clear();
  for (;;) {
    const size_t skipped = address % kBlockBytes, taken = std::min(size, kBlockBytes - skipped);
    const uint8_t* block = block_at(address - skipped);
    if (!block) return nullptr;
    if (joined_.empty() && taken == size) return block + skipped;
    joined_.insert(joined_.end(), block + skipped, block + skipped + taken);
    address += taken;
    if ((size -= taken) == 0) return joined_.data();
  }
}

}  // namespace streamprof
