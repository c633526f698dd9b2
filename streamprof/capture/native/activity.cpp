#include "activity.h"

#include "buffers.h"
#include "cupti_api.h"
#include "decode.h"
#include "process.h"

namespace streamprof::activity {
namespace {

// CONCURRENT_KERNEL, because KERNEL serialises the GPU. Copies and sets are never left out: with kernels alone, graphs
// have leaked GPU memory inside CUPTI.
constexpr CUpti_ActivityKind kKinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                         CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET};

void CUPTIAPI on_buffer_requested(uint8_t** buffer, size_t* size, size_t* max_records) noexcept {
  *buffer = buffers().lend();
  *size = *buffer ? BufferPool::kBytes : 0;
  *max_records = 0;
}

void CUPTIAPI on_buffer_completed(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t written) noexcept {
  if (!buffer) return;
  if (!is_forked_child()) {
    CUpti_Activity* record = nullptr;
    while (cupti().ActivityGetNextRecord(buffer, written, &record) == CUPTI_SUCCESS) decode(*record);
  }
  buffers().take_back(buffer, written);
}

// Both attributes only make tracing cheaper, so a refusal is no reason to stop.
void prefer(CUpti_ActivityAttribute attribute) {
  uint8_t on = 1;
  size_t size = sizeof on;
  cupti().ActivitySetAttribute(attribute, &size, &on);
}

}  // namespace

void enable() {
  prefer(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER);
  prefer(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER);
  check(cupti().ActivityRegisterCallbacks(on_buffer_requested, on_buffer_completed), "register buffer callbacks");
  for (auto kind : kKinds) check(cupti().ActivityEnable(kind), "enable activity records");
}

void disable() {
  for (auto kind : kKinds) cupti().ActivityDisable(kind);
}

void flush() { cupti().ActivityFlushAll(0); }

void force_flush() { cupti().ActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); }

uint64_t take_dropped() {
  size_t dropped = 0;
  cupti().ActivityGetNumDroppedRecords(nullptr, 0, &dropped);
  return dropped;
}

}  // namespace streamprof::activity
