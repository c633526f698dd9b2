#include "cupti/read_ahead.h"

#include <cstring>
#include <string_view>

#include "collector.h"
#include "cupti/activity_kinds.h"

namespace streamprof {
namespace {

// A buffer is read ahead once CUPTI has held it for this long.
constexpr Millis kReadAfter{5};

union Work {
  CUpti_Activity any;
  KernelActivity kernel;
  MemcpyActivity copy;
  PeerMemcpyActivity peer_copy;
  MemsetActivity set;
  GraphActivity graph;
};

// Returns the bytes of a record that the decoder reads. They are empty if the record is not GPU work.
std::string_view work_in(const CUpti_Activity& record) {
  auto first = [&](size_t bytes) { return std::string_view(reinterpret_cast<const char*>(&record), bytes); };
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: return first(sizeof(Work::kernel));
    case CUPTI_ACTIVITY_KIND_MEMCPY: return first(sizeof(Work::copy));
    case CUPTI_ACTIVITY_KIND_MEMCPY2: return first(sizeof(Work::peer_copy));
    case CUPTI_ACTIVITY_KIND_MEMSET: return first(sizeof(Work::set));
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE: return first(sizeof(Work::graph));
    default: return {};
  }
}

size_t hash_of(const CUpti_Activity& record) {
  // CUPTI may change its own field of a graph's record, which nothing reads.
  const size_t compared = record.kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE ? offsetof(GraphActivity, reserved) : SIZE_MAX;
  return std::hash<std::string_view>{}(work_in(record).substr(0, compared));
}

bool is_timed(const Work& work) {
  auto timed = [](const auto& record) { return 0 < record.start && record.start <= record.end; };
  switch (work.any.kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: return timed(work.kernel);
    case CUPTI_ACTIVITY_KIND_MEMCPY: return timed(work.copy);
    case CUPTI_ACTIVITY_KIND_MEMCPY2: return timed(work.peer_copy);
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE: return timed(work.graph);
    default: return timed(work.set);
  }
}

// Copies the finished work that follows the record at `last`, and returns the last record that it stepped over.
// It is not inlined, so that the thread sanitizer can suppress this deliberate race by name.
__attribute__((noinline)) uint8_t* copy_finished_work(const Buffer& buffer, uint8_t* last, std::vector<Work>& out) {
  auto* record = reinterpret_cast<CUpti_Activity*>(last);
  while (cupti().ActivityGetNextRecord(buffer.data, buffer.size, &record) == CUPTI_SUCCESS) {
    if (const std::string_view bytes = work_in(*record); !bytes.empty()) {
      Work work;
      std::memcpy(&work, bytes.data(), bytes.size());
      if (!is_timed(work)) break;
      out.push_back(work);
    }
    last = reinterpret_cast<uint8_t*>(record);
  }
  return last;
}

void send_from(HeldBuffer& held) {
  // Do not call CUPTI with the buffer's lock held, because CUPTI's own thread may be waiting for that lock.
  std::vector<Work> finished;
  uint8_t* last = copy_finished_work(held, held.read_to, finished);
  if (!finished.empty()) collector().cupti_clock.measure();
  std::lock_guard lock(held.mutex);
  if (held.returning) return;
  held.sent.reserve(held.sent.size() + finished.size());
  held.read_to = last;
  for (const Work& work : finished) {
    held.sent.push_back(hash_of(work.any));
    decode(work.any);
  }
}

}  // namespace

bool ReadAhead::is_on(const Settings& settings) const {
  // The trial setting lets the GPU test verify a version that is not yet listed.
  return settings.read_ahead && trusted_ && (settings.read_ahead_trial || cupti().can(Capability::ReadHeldBuffers));
}

void ReadAhead::send_finished_work(const Settings& settings) {
  const bool on = is_on(settings);
  collector().buffers.set_reading_ahead(on);
  if (!on) return;
  const auto due = Steady::now() - kReadAfter;
  collector().buffers.for_each_held([&](HeldBuffer& held) {
    if (held.since <= due) send_from(held);
  });
}

void ReadAhead::note_differences(size_t count) {
  if (count == 0) return;
  trusted_ = false;
  differences_ += count;
}

MaybeNotice ReadAhead::take_notice() {
  const uint64_t count = differences_.exchange(0);
  if (count == 0) return {};
  return Notice{code::kReadAheadMismatch,
                "CUPTI changed " + std::to_string(count) +
                    " records after they had been read ahead, so those events may be wrong. Reading ahead is now off, "
                    "and work that is queued with long kernels arrives later."};
}

ReadAhead::ReturnedBuffer::ReturnedBuffer(uint8_t* buffer) noexcept {
  if (const auto held = collector().buffers.find(buffer)) {
    std::lock_guard lock(held->mutex);
    held->returning = true;
    sent_.swap(held->sent);
  }
}

// A record that was sent, but is missing from the returned buffer, also counts as a difference.
ReadAhead::ReturnedBuffer::~ReturnedBuffer() { collector().read_ahead.note_differences(sent_.size() - compared_); }

bool ReadAhead::ReturnedBuffer::was_sent(const CUpti_Activity& record) noexcept {
  if (compared_ == sent_.size() || work_in(record).empty()) return false;
  collector().read_ahead.note_differences(hash_of(record) != sent_[compared_++]);
  return true;
}

}  // namespace streamprof
