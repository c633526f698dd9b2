#include "buffers.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace streamprof {

uint8_t* BufferPool::lend() noexcept {
  std::lock_guard lock(mutex_);
  uint8_t* buffer;
  if (spare_.empty()) {
    void* pages = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) return nullptr;
    madvise(pages, kBytes, MADV_NOHUGEPAGE);
    buffer = static_cast<uint8_t*>(pages);
  } else {
    buffer = spare_.back();
    spare_.pop_back();
  }
  try {
    lent_.emplace_back(loans_++, buffer);
  } catch (const std::bad_alloc&) {
    // The buffer still works; only a flush will not wait for it.
  }
  return buffer;
}

void BufferPool::take_back(uint8_t* buffer, size_t written) noexcept {
  std::memset(buffer, 0, written);
  std::unique_lock lock(mutex_);
  auto loan = std::find_if(lent_.begin(), lent_.end(), [&](const auto& entry) { return entry.second == buffer; });
  if (loan != lent_.end()) lent_.erase(loan);
  try {
    if (spare_.size() < kSpares) return spare_.push_back(buffer);
  } catch (const std::bad_alloc&) {
  }
  lock.unlock();
  munmap(buffer, kBytes);
}

uint64_t BufferPool::mark() {
  std::lock_guard lock(mutex_);
  return loans_;
}

bool BufferPool::all_back(uint64_t mark) {
  std::lock_guard lock(mutex_);
  return lent_.empty() || lent_.front().first >= mark;
}

BufferPool& buffers() {
  static auto* instance = new BufferPool;
  return *instance;
}

}  // namespace streamprof
