// The two ways to read Python's memory. The frame reader is written once, for both.
//
// Each has `view(address, size)`, which returns the bytes there, or null. They are valid until the next call.
#pragma once

#include <sys/types.h>

#include <cstring>
#include <optional>
#include <random>
#include <vector>

#include "attribution/python_build.h"

namespace streamprof {

// Reads in place. This is safe only for the calling thread's own frames, and for what they keep alive.
struct DirectMemory {
  static constexpr bool kMayChange = false;

  const uint8_t* view(Address address, size_t) const { return reinterpret_cast<const uint8_t*>(address); }
};

// Reads copies that the kernel makes, so that memory which has been unmapped gives an error and not a crash.
//
// Memory is copied in blocks. `refresh` copies the blocks that were read lately in a single system call, since a
// thread's stack mostly stays where it was. Any other block is copied when it is asked for.
class CopiedMemory {
 public:
  static constexpr bool kMayChange = true;

  explicit CopiedMemory(pid_t pid) : pid_(pid) {}

  // Replaces the copies with new ones. They are made in order of address, or shuffled by `order`.
  void refresh(std::minstd_rand* order = nullptr);

  const uint8_t* view(Address address, size_t size);

  // Whether everything that has been read since `refresh` was copied by it, and so at almost the same moment.
  bool is_from_one_copy() const { return is_from_one_copy_; }

  // Returns the errno with which the system refuses to copy this process's memory, or 0. The address must be mapped.
  static int refusal(pid_t pid, Address address);

 private:
  // This divides the size of a page, so a block is either all mapped or not mapped at all.
  static constexpr size_t kBlockBytes = 512;
  static constexpr size_t kMaxBlocks = 8192;
  static constexpr int kRefreshesToKeepUnused = 4;

  struct Block {
    Address address;
    size_t position;  // Where its copy is in `bytes_`.
    int unused_for;   // In refreshes.
  };

  const uint8_t* block_at(Address address);

  pid_t pid_;
  bool is_from_one_copy_ = false;
  std::vector<Block> blocks_;  // In order of address.
  std::vector<uint8_t> bytes_;
  std::vector<uint8_t> joined_;  // For a view that spans blocks.
};

template <class Value>
Value field(const uint8_t* bytes, size_t offset) {
  Value value;
  std::memcpy(&value, bytes + offset, sizeof value);
  return value;
}

template <class Value, class Memory>
std::optional<Value> read_value(Memory& memory, Address address) {
  const uint8_t* bytes = memory.view(address, sizeof(Value));
  return bytes ? std::optional(field<Value>(bytes, 0)) : std::nullopt;
}

}  // namespace streamprof
