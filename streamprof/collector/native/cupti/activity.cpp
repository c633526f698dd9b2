#include "cupti/activity.h"

#include <utility>

#include "collector.h"
#include "cupti/activity_kinds.h"
#include "cupti/buffer_scan.h"

namespace streamprof {
namespace {

template <class Value>
CUptiResult set_attribute(CUpti_ActivityAttribute attribute, Value value) {
  size_t size = sizeof value;
  return cupti().ActivitySetAttribute(attribute, &size, &value);
}

// Asks for a record of each existing context, or of each existing stream.
bool dump(CUpti_ActivityKind kind) {
  const bool dumped = cupti().ActivityEnableAndDump(kind) == CUPTI_SUCCESS;
  cupti().ActivityDisable(kind);
  return dumped;
}

}  // namespace

void CUPTIAPI Activity::on_buffer_requested(uint8_t** buffer, size_t* size, size_t* max_records) noexcept {
  const Buffer empty = collector().buffers.acquire();
  *buffer = empty.data;
  *size = empty.size;
  *max_records = 0;
}

void CUPTIAPI Activity::on_buffer_completed(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t written) noexcept {
  if (!buffer) return;
  if (!collector().process.is_forked_child()) collector().activity.decode_buffer({buffer, written});
  collector().buffers.release(buffer, written);
}

void Activity::decode_buffer(const Buffer& buffer) {
  collector().cupti_clock.measure();
  ReadAhead::ReturnedBuffer returned(buffer.data);
  CUpti_Activity* record = nullptr;
  CUptiResult result;
  while ((result = cupti().ActivityGetNextRecord(buffer.data, buffer.size, &record)) == CUPTI_SUCCESS) {
    if (!returned.was_sent(*record)) decode(*record);
  }
  if (!buffer.size || result == CUPTI_ERROR_MAX_LIMIT_REACHED) return;
  // CUPTI also reports an invalid kind when it reaches the zeros after the last record, which is not an error.
  if (result != CUPTI_ERROR_INVALID_KIND || kind_at(after_finished(buffer)) != 0) reading_error_ = result;
}

void Activity::set_up_buffers(const Settings& settings) {
  // Reading ahead gets past a long kernel only if all threads share a buffer. Without reading ahead, sharing would let
  // one thread's long kernel delay the records of all threads.
  const bool per_thread = settings.per_thread_buffers.value_or(!collector().read_ahead.is_on(settings));
  // Tracing works without these three, so their errors are ignored.
  set_attribute<uint8_t>(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, 1);
  set_attribute<uint8_t>(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, per_thread);
  cupti().SetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
  if (size_t bytes = settings.device_buffer_bytes) {
    check(set_attribute(CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE, bytes), "accept device_buffer_bytes");
  }
  if (size_t limit = settings.device_buffer_limit) {
    check(set_attribute(CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT, limit), "accept device_buffer_limit");
  }
  check(cupti().ActivityRegisterCallbacks(on_buffer_requested, on_buffer_completed), "register buffer callbacks");
  // A launch that overlapped the previous stop can leave CUPTI holding a buffer that we have abandoned. New records
  // must not go into that buffer, because no flush would wait for them.
  if (std::exchange(ever_set_up_, true)) force_flush();
}

void Activity::request_existing_resources() {
  for (auto kind : {CUPTI_ACTIVITY_KIND_CONTEXT, CUPTI_ACTIVITY_KIND_STREAM}) dump(kind);
}

bool Activity::may_have_context() {
  const auto before = collector().buffers.write_count();
  return !dump(CUPTI_ACTIVITY_KIND_CONTEXT) || collector().buffers.write_count() != before || !flush() ||
         collector().resources.has_live_context();
}

bool Activity::records_reach_us() {
  const auto before = collector().buffers.write_count();
  return !dump(CUPTI_ACTIVITY_KIND_CONTEXT) || !collector().resources.has_live_context() ||
         collector().buffers.write_count() != before;
}

bool Activity::flush() { return cupti().ActivityFlushAll(0) == CUPTI_SUCCESS; }

void Activity::force_flush() {
  // On some versions (seen on 12.9), a forced flush can make later graph launches fault on the GPU or never seem to
  // finish. There it is skipped if a normal flush gets every buffer back.
  if (!cupti().can(Capability::SwitchWhileBusy) && flush() && !collector().buffers.any_held_or_abandoned()) return;
  cupti().ActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

uint64_t Activity::take_dropped() {
  size_t dropped = 0;
  cupti().ActivityGetNumDroppedRecords(nullptr, 0, &dropped);
  return dropped;
}

MaybeNotice Activity::take_notice() {
  const CUptiResult error = reading_error_.exchange(CUPTI_SUCCESS);
  if (error == CUPTI_SUCCESS) return {};
  return Notice{code::kRecordsUnreadable,
                "CUPTI failed to read its own records (" + describe(error) + "), so an unknown number are missing"};
}

}  // namespace streamprof
