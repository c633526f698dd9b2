#include "buffers.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace streamprof {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kLongerThanAnyRecord = 1024;

// CUPTI may be writing there, and either answer will do.
__attribute__((no_sanitize("thread"))) bool has_records_at(const volatile uint8_t* place) {
  for (size_t i = 0; i < kLongerThanAnyRecord; ++i) {
    if (place[i] != 0) return true;
  }
  return false;
}

}  // namespace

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
    // The buffer still works; only a flush will not wait for it, and it is not used again.
  }
  return buffer;
}

void BufferPool::take_back(uint8_t* buffer, size_t written) noexcept {
  std::unique_lock lock(mutex_);
  auto loan = std::find_if(lent_.begin(), lent_.end(), [&](const auto& entry) { return entry.second == buffer; });
  if (loan == lent_.end()) return;
  const bool was_seen = loan->first < looked_before_;
  lent_.erase(loan);
  // There is room: for_each_lent reserved it for every buffer that it might look into.
  if (was_seen) return back_while_looking_.push_back({buffer, written});
  lock.unlock();
  recycle(buffer, written);
}

void BufferPool::write_off() {
  std::lock_guard lock(mutex_);
  lent_.clear();
}

void BufferPool::recycle(uint8_t* buffer, size_t written) noexcept {
  std::memset(buffer, 0, written);
  std::unique_lock lock(mutex_);
  try {
    if (spare_.size() < kSpares) return spare_.push_back(buffer);
  } catch (const std::bad_alloc&) {
  }
  lock.unlock();
  munmap(buffer, kBytes);
}

void BufferPool::for_each_lent(const std::function<void(uint8_t*)>& look) {
  std::unique_lock lock(mutex_);
  const auto loans = lent_;
  back_while_looking_.reserve(loans.size());
  looked_before_ = loans_;
  lock.unlock();
  try {
    for (const auto& loan : loans) look(loan.second);
  } catch (const std::bad_alloc&) {
    // Whatever it found so far stands.
  }
  lock.lock();
  looked_before_ = 0;
  const auto back = std::exchange(back_while_looking_, {});
  lock.unlock();
  for (auto [buffer, written] : back) recycle(buffer, written);
}

uint64_t BufferPool::mark() {
  std::lock_guard lock(mutex_);
  return loans_;
}

bool BufferPool::all_back(uint64_t mark) { return oldest_loan().value_or(mark) >= mark; }

std::optional<uint64_t> BufferPool::oldest_loan() {
  std::lock_guard lock(mutex_);
  return lent_.empty() ? std::nullopt : std::optional(lent_.front().first);
}

size_t BufferPool::held_bytes() {
  size_t total = 0;
  for_each_lent([&](uint8_t* buffer) {
    if (!has_records_at(buffer)) return;
    size_t used = 0;
    for (size_t at = kPage; at < kBytes && has_records_at(buffer + at); at *= 2) used = at;
    total += used + kPage;
  });
  return total;
}

BufferPool& buffers() {
  static auto* instance = new BufferPool;
  return *instance;
}

}  // namespace streamprof
