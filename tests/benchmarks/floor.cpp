// The least that a CUPTI client can do: it counts records, and reads the clock in the callbacks that it is given.
#include <cupti.h>
#include <time.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>
#include <vector>

namespace {

constexpr size_t kBytes = 1 << 20;
constexpr CUpti_ActivityKind kKinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                         CUPTI_ACTIVITY_KIND_MEMCPY2,           CUPTI_ACTIVITY_KIND_MEMSET,
                                         CUPTI_ACTIVITY_KIND_MEMORY2,           CUPTI_ACTIVITY_KIND_MEMORY_POOL};

CUpti_SubscriberHandle subscriber;
std::atomic<long> records{0};
std::atomic<bool> flushing{false};
std::thread& flusher = *new std::thread;
std::mutex mutex;
std::vector<uint8_t*> spare;

void CUPTIAPI on_call(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {
  timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
}

void CUPTIAPI on_request(uint8_t** buffer, size_t* size, size_t* max_records) {
  std::lock_guard lock(mutex);
  if (spare.empty()) spare.push_back(static_cast<uint8_t*>(calloc(1, kBytes)));
  *buffer = spare.back(), *size = kBytes, *max_records = 0;
  spare.pop_back();
}

void CUPTIAPI on_complete(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t written) {
  long count = 0;
  for (CUpti_Activity* record = nullptr; cuptiActivityGetNextRecord(buffer, written, &record) == CUPTI_SUCCESS;) ++count;
  records += count;
  memset(buffer, 0, written);
  std::lock_guard lock(mutex);
  spare.push_back(buffer);
}

}  // namespace

// Returns other than 0 if CUPTI refused.
extern "C" int floor_start(int flush_interval_ms) {
  int failed = cuptiSubscribe(&subscriber, on_call, nullptr);
  for (auto attribute : {CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER}) {
    uint8_t on = 1;
    size_t size = sizeof on;
    failed |= cuptiActivitySetAttribute(attribute, &size, &on);
  }
  failed |= cuptiActivityRegisterCallbacks(on_request, on_complete);
  for (auto kind : kKinds) failed |= cuptiActivityEnable(kind);
  flushing = true;
  flusher = std::thread([=] {
    for (; flushing; cuptiActivityFlushAll(0)) std::this_thread::sleep_for(std::chrono::milliseconds(flush_interval_ms));
  });
  return failed;
}

extern "C" const char* floor_name(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  const char* name = nullptr;
  return cuptiGetCallbackName(domain, id, &name) == CUPTI_SUCCESS ? name : nullptr;
}

extern "C" void floor_watch(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  cuptiEnableCallback(1, subscriber, domain, id);
}

// Returns how many records it saw.
extern "C" long floor_stop() {
  flushing = false;
  flusher.join();
  for (auto kind : kKinds) cuptiActivityDisable(kind);
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  cuptiUnsubscribe(subscriber);
  return records;
}
