#include "collectives/membership.h"

#include <sys/uio.h>
#include <unistd.h>

#include <cstring>
#include <set>
#include <vector>

namespace streamprof {
namespace {

// A communicator's struct starts and ends with this.
constexpr uint64_t kMagic = 0x0280028002800280;
constexpr size_t kMaxStructBytes = 4 << 20;
constexpr size_t kMaxStackBytes = 16 << 10;
// How far past its payload an operation's stack frame may reach.
constexpr size_t kFrameBytes = 512;
constexpr int32_t kMaxSize = 1 << 24, kMaxDevices = 256;

// Returns the words from this address on, up to the first page that is not mapped.
std::vector<uint64_t> copy_words(uintptr_t address, size_t bytes) {
  std::vector<uint64_t> words(bytes / 8);
  const iovec to{words.data(), bytes}, from{reinterpret_cast<void*>(address), bytes};
  const ssize_t copied = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
  words.resize(copied > 0 ? copied / 8 : 0);
  return words;
}

std::optional<Membership> read_struct(uintptr_t address, uint64_t id) {
  if (address % 8 != 0 || copy_words(address, 8) != std::vector{kMagic}) return {};
  const std::vector<uint64_t> words = copy_words(address, kMaxStructBytes);
  for (size_t i = 1; i + 2 < words.size(); ++i) {
    // The field before the id may have the same value as the end of the struct.
    if (words[i] == kMagic && words[i + 1] != id) break;
    if (words[i] != id) continue;
    int32_t fields[3];
    std::memcpy(fields, &words[i + 1], sizeof fields);
    const auto [rank, size, device] = fields;
    if (0 <= rank && rank < size && size <= kMaxSize && 0 <= device && device < kMaxDevices) {
      return Membership{rank, size, device};
    }
  }
  return {};
}

__attribute__((noinline)) std::optional<Membership> search_stack(uint64_t id, uintptr_t end) {
  const auto start = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  if (end < start || end - start > kMaxStackBytes) return {};
  const std::vector<uint64_t> words = copy_words(start, (end - start) / 8 * 8);
  for (uint64_t word : std::set(words.begin(), words.end())) {
    if (const auto found = read_struct(word, id)) return found;
  }
  return {};
}

}  // namespace

__attribute__((noinline)) std::optional<Membership> read_membership(uint64_t id, const void* payload) {
  // The pointer may be in a register. This saves all of those in the present frame, which the search includes.
  __builtin_unwind_init();
  const auto found = search_stack(id, reinterpret_cast<uintptr_t>(payload) + kFrameBytes);
  asm volatile("");  // The call above must not become a jump, which would give that frame up.
  return found;
}

}  // namespace streamprof
