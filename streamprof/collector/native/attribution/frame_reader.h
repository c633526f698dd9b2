// Reads a Python thread's frames, without the GIL and without touching a reference count.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "attribution/frame_text.h"
#include "attribution/python_memory.h"
#include "common/hash.h"

namespace streamprof {

// A frame whose names and line have not been looked up.
struct RawFrame {
  Address address;
  Address code;
  uint64_t code_identity;  // This differs between code objects that have had the same address.
  int64_t instruction;     // An index into the code's two-byte units.
};

// Extends a stack's key by its next frame. Keys are built from the innermost frame outwards.
inline uint64_t extend_key(uint64_t key, const RawFrame& frame) {
  return hash_pair(key + frame.instruction, frame.code_identity);
}

enum class WalkResult {
  Whole,
  TooDeep,  // The outer frames were not read.
  Broken,   // What was read does not hold together.
};

// Use one for a single look at a stack, because it remembers code objects by their addresses.
template <class Memory>
class FrameReader {
 public:
  // Frames change all the time and objects do not, so the two may be copied at different moments.
  FrameReader(const PythonBuild& python, Memory& frames, Memory& objects)
      : python_(python), at_(python.offsets), frames_(frames), objects_(objects) {}

  // Calls `visit` with each frame, innermost first. The thread state must belong to the given thread.
  template <class Visit>
  WalkResult walk(Address thread_state, Address pthread, Visit visit) {
    if (read_value<Address>(frames_, thread_state + at_.thread.pthread) != pthread) return WalkResult::Broken;
    auto innermost = read_value<Address>(frames_, thread_state + at_.thread.frame);
    const bool is_11_or_12 = python_.minor == 11 || python_.minor == 12;
    if (innermost && is_11_or_12) {
      innermost = *innermost ? read_value<Address>(frames_, *innermost + (python_.minor == 11 ? 8 : 0)) : 0;
    }
    if (!innermost) return WalkResult::Broken;

    size_t depth = 0, steps = 0;
    for (Address next = *innermost; next != 0;) {
      if (depth == kMaxDepth) return WalkResult::TooDeep;
      RawFrame frame{next, 0, 0, 0};
      FrameState state = read_frame(frame, next);
      // In these versions a caller may point at its instruction's inline cache, which can look like a return.
      if (state == FrameState::Returned && depth != 0 && is_11_or_12) state = FrameState::Running;
      // A frame that has returned may be found above the running ones, but never below one.
      if (state == FrameState::Invalid || (state == FrameState::Returned && depth != 0) || ++steps > 4 * kMaxDepth) {
        return WalkResult::Broken;
      }
      if (state == FrameState::Running) ++depth, visit(frame);
    }
    return WalkResult::Whole;
  }

  // Reads the frames of another walk by their addresses, from the outermost inwards, as far as they are in the same
  // calls here. Both lists have the innermost first.
  std::vector<RawFrame> read_again(const std::vector<RawFrame>& known) {
    std::vector<RawFrame> frames;
    for (auto was = known.rbegin(); was != known.rend(); ++was) {
      RawFrame now{was->address, 0, 0, 0};
      Address caller;
      if (read_frame(now, caller) != FrameState::Running || now.code_identity != was->code_identity) break;
      frames.push_back(now);
      if (now.instruction != was->instruction) break;
    }
    std::reverse(frames.begin(), frames.end());
    return frames;
  }

  // Returns the text of a stack whose frames are given innermost first, or an empty string if it cannot be read.
  std::string describe(const std::vector<RawFrame>& frames, bool too_deep) {
    StackText text;
    const bool shortened = too_deep || frames.size() > 2 * kFramesAtEachEnd + 1;
    const size_t inner = shortened ? std::min(kFramesAtEachEnd, frames.size()) : frames.size();
    if (shortened) {
      for (size_t i = 1; !too_deep && i <= kFramesAtEachEnd; ++i) {
        if (!describe_frame(frames[frames.size() - i], text)) return "";
      }
      text.add_omitted();
    }
    for (size_t i = inner; i-- > 0;) {
      if (!describe_frame(frames[i], text)) return "";
    }
    return text.finish();
  }

 private:
  // This is twice Python's default recursion limit. It bounds what one launch can cost.
  static constexpr size_t kMaxDepth = 2048;
  // Half of MAX_FRAMES in model/stacks.py.
  static constexpr size_t kFramesAtEachEnd = 128;
  static constexpr size_t kMaxNameLength = 4096;
  static constexpr size_t kMaxLineTableBytes = 2 << 20;
  // A longer line table is told from others by this many bytes from each end, and by its length.
  static constexpr size_t kHashedBytesAtEachEnd = 1024;
  static constexpr int8_t kOwnedByGenerator = 1, kFirstInternalOwner = 3;

  enum class FrameState { Running, Hidden, Returned, Invalid };

  // The data of a string or of a bytes object.
  struct Data {
    Address address;
    size_t length;
    size_t width;  // The bytes in one character.
  };

  // Fills in the frame at `frame.address`, and sets `next` to its caller's address.
  FrameState read_frame(RawFrame& frame, Address& next) {
    const uint8_t* bytes = frames_.view(frame.address, at_.frame.owner + 1);
    if (!bytes) return FrameState::Invalid;
    next = field<Address>(bytes, at_.frame.previous);
    const auto owner = field<int8_t>(bytes, at_.frame.owner);
    if (python_.minor >= 12 && owner >= kFirstInternalOwner) return FrameState::Hidden;
    // From 3.14, the low bits of this pointer are a tag.
    frame.code = field<Address>(bytes, at_.frame.code) & ~Address{3};
    if (python_.minor == 10) {
      frame.instruction = field<int32_t>(bytes, at_.frame.instruction);
      const bool is_executing = owner == 0;
      // A frame loses its caller as it yields or is freed.
      if (Memory::kMayChange && !is_executing) return next == 0 ? FrameState::Invalid : FrameState::Returned;
    } else {
      const Address first = frame.code + at_.code.header_size;
      frame.instruction = static_cast<int64_t>(field<Address>(bytes, at_.frame.instruction) - first) / 2;
      // A generator loses its caller as it yields.
      if (Memory::kMayChange && owner == kOwnedByGenerator && next == 0) return FrameState::Invalid;
      if (Memory::kMayChange && frame.code == 0) return FrameState::Returned;
    }
    return read_code(frame, owner == kOwnedByGenerator);
  }

  FrameState read_code(RawFrame& frame, bool is_generator) {
    const uint8_t* code = view_object(frame.code, python_.code_type, at_.code.header_size);
    if (!code) return FrameState::Invalid;
    int64_t first_traceable = 0;
    if (python_.minor >= 11) {
      if (frame.instruction < -1 || frame.instruction >= field<int64_t>(code, offset::kLength)) {
        return FrameState::Invalid;
      }
      if (!is_generator) first_traceable = field<int32_t>(code, at_.code.header_size - offset::kFirstTraceableFromEnd);
    }
    // Python hides a frame that is still being set up.
    if (frame.instruction < first_traceable) return FrameState::Hidden;

    const uint32_t version = python_.minor >= 12 ? field<uint32_t>(code, offset::kCodeVersion) : 0;
    frame.code_identity = version != 0 ? hash_pair(frame.code, version) : identity_by_content(frame.code, code);
    if (frame.code_identity == 0) return FrameState::Invalid;

    if (Memory::kMayChange && python_.minor >= 11) {
      const auto opcode = read_value<uint8_t>(objects_, frame.code + at_.code.header_size + 2 * frame.instruction);
      if (!opcode) return FrameState::Invalid;
      if (*opcode == python_.return_opcodes[0] || *opcode == python_.return_opcodes[1]) return FrameState::Returned;
    }
    return FrameState::Running;
  }

  // Hashes all that decides a frame's names and line. Returns 0 if that cannot be read.
  uint64_t identity_by_content(Address address, const uint8_t* code) {
    auto& [known_address, identity] = identities_[hash_pair(address, 0) % identities_.size()];
    if (known_address == address) return identity;
    const CodeParts parts = parts_of(code);
    uint64_t hash = parts.first_line;
    for (const auto& data : {string_at(parts.file), string_at(parts.name), bytes_at(parts.line_table)}) {
      if (!data) return 0;
      const size_t size = data->length * data->width, head = std::min(size, kHashedBytesAtEachEnd);
      const size_t tail = std::min(size - head, kHashedBytesAtEachEnd);
      const uint8_t* bytes = objects_.view(data->address, head);
      if (!bytes) return 0;
      hash = hash_bytes(hash + size, bytes, head);
      if (tail == 0) continue;
      if (!(bytes = objects_.view(data->address + size - tail, tail))) return 0;
      hash = hash_bytes(hash, bytes, tail);
    }
    known_address = address;
    return identity = hash;
  }

  bool describe_frame(const RawFrame& frame, StackText& text) {
    const uint8_t* code = view_object(frame.code, python_.code_type, at_.code.header_size);
    if (!code) return false;
    const CodeParts parts = parts_of(code);
    const auto table = bytes_at(parts.line_table);
    const uint8_t* bytes = table ? objects_.view(table->address, table->length) : nullptr;
    if (!bytes) return false;
    const int line = line_of(python_.minor, {bytes, bytes + table->length}, parts.first_line, frame.instruction);
    std::string file, function;
    if (!read_name(parts.file, file) || !read_name(parts.name, function)) return false;
    text.add(file, line, function);
    return true;
  }

  bool read_name(Address address, std::string& escaped) {
    const auto data = string_at(address);
    const uint8_t* bytes = data ? objects_.view(data->address, data->length * data->width) : nullptr;
    if (bytes) escaped = escape_name(bytes, data->length, data->width);
    return bytes != nullptr;
  }

  struct CodeParts {
    Address file, name, line_table;
    int32_t first_line;
  };

  CodeParts parts_of(const uint8_t* code) const {
    return {field<Address>(code, at_.code.file), field<Address>(code, at_.code.name),
            field<Address>(code, at_.code.line_table), field<int32_t>(code, at_.code.first_line)};
  }

  const uint8_t* view_object(Address address, Address type, size_t size) {
    const uint8_t* object = objects_.view(address, size);
    return object && field<Address>(object, offset::kType) == type ? object : nullptr;
  }

  // A file's name may be of a subclass of str, which keeps its characters apart from its header.
  bool is_string_type(Address type) {
    constexpr uint64_t kIsString = 1 << 28;
    return type == python_.string_type ||
           (read_value<uint64_t>(objects_, type + offset::kTypeFlags).value_or(0) & kIsString);
  }

  std::optional<Data> string_at(Address address) {
    const uint8_t* string = objects_.view(address, offset::kStringState + 1);
    if (!string) return {};
    const uint8_t state = string[offset::kStringState];
    const size_t length = std::min(field<size_t>(string, offset::kLength), kMaxNameLength), width = state >> 2 & 7;
    if (!is_string_type(field<Address>(string, offset::kType)) || (width != 1 && width != 2 && width != 4)) return {};
    const bool is_compact = state & 0x20, is_ascii = state & 0x40;
    Address data = address + at_.ascii_size + (is_compact && is_ascii ? 0 : python_.minor < 12 ? 24 : 16);
    if (!is_compact) data = read_value<Address>(objects_, data).value_or(0);
    return Data{data, length, width};
  }

  std::optional<Data> bytes_at(Address address) {
    const uint8_t* bytes = view_object(address, python_.bytes_type, offset::kBytesData);
    if (!bytes) return {};
    return Data{address + offset::kBytesData, std::min(field<size_t>(bytes, offset::kLength), kMaxLineTableBytes), 1};
  }

  const PythonBuild& python_;
  const PythonOffsets& at_;
  Memory& frames_;
  Memory& objects_;
  // Stacks go through the same few functions many times, such as those that call each module of a model.
  std::array<std::pair<Address, uint64_t>, 64> identities_{};
};

}  // namespace streamprof
