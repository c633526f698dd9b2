// CUPTI's activity API: the callbacks that exchange buffers with CUPTI, and flushing.
#pragma once

#include <cupti.h>

#include <atomic>
#include <cstdint>

#include "common/notice.h"
#include "common/settings.h"
#include "cupti/buffers.h"

namespace streamprof {

class Activity {
 public:
  // Sets CUPTI's buffer attributes and registers our buffer callbacks, or throws. Call before enabling any kind.
  void set_up_buffers(const Settings& settings);

  // Asks for records of the contexts and streams that already exist. Callbacks report later ones, with exact times.
  void request_existing_resources();

  // Returns false only if CUPTI lists no context.
  bool may_have_context();

  // Makes CUPTI write a record. Returns false if the record went to none of our buffers.
  bool records_reach_us();

  // Gets back every buffer whose work has finished. It never waits for the GPU. Returns false if CUPTI failed.
  bool flush();

  // Gets back every buffer. Work that is still running loses its times, so use this only when no more work can finish.
  void force_flush();

  // Returns how many records CUPTI has dropped since the last call.
  uint64_t take_dropped();

  // Returns a notice if a buffer could not be read to its end since the last call.
  MaybeNotice take_notice();

 private:
  static void CUPTIAPI on_buffer_requested(uint8_t** buffer, size_t* size, size_t* max_records) noexcept;
  static void CUPTIAPI on_buffer_completed(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t written) noexcept;
  void decode_buffer(const Buffer& buffer);

  bool ever_set_up_ = false;
  std::atomic<CUptiResult> reading_error_{CUPTI_SUCCESS};
};

}  // namespace streamprof
