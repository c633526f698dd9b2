// A bare CUPTI client with a leak checker, for the blocks that CUPTI allocates inside a launch, a copy or a set. It is
// both preloaded, after CUPTI, and injected. Under LEAK_IDLE=1 it takes no records.
//
// At exit it prints each place in CUPTI that malloc returns to and that left thousands of blocks, with their size.
// If LEAK_SITE is such a place, each of its blocks instead becomes unreadable as its call returns or makes another, so
// that a later use or free kills the program. Then it prints how many there were.
#include <cupti.h>
#include <dlfcn.h>
#include <fnmatch.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

extern "C" void* __libc_malloc(size_t);
extern "C" void __libc_free(void*);

namespace {

#define PER_THREAD thread_local __attribute__((tls_model("initial-exec")))

constexpr size_t kPage = 4096, kPages = 1 << 22, kBufferBytes = 1 << 20;
constexpr long kThousands = 5000;

using Origin = std::pair<long, size_t>;
std::atomic<std::map<void*, Origin>*> live{nullptr};
std::mutex mutex;
char *base, *pages;
long site = 0;
std::atomic<size_t> guarded{0};
PER_THREAD bool launching, busy;
PER_THREAD void* page;

template <class Work>
void bookkeep(Work work) {
  busy = true;
  {
    std::lock_guard lock(mutex);
    work(*live.load());
  }
  busy = false;
}

void guard_last_page() {
  if (page) mmap(std::exchange(page, nullptr), kPage, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void CUPTIAPI on_launch(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void* data) {
  launching = static_cast<const CUpti_CallbackData*>(data)->callbackSite == CUPTI_API_ENTER;
  guard_last_page();
}

void CUPTIAPI on_request(uint8_t** buffer, size_t* size, size_t* max_records) {
  *buffer = static_cast<uint8_t*>(__libc_malloc(*size = kBufferBytes));
  *max_records = 0;
}

void CUPTIAPI on_complete(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t) { __libc_free(buffer); }

void report() {
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  if (site) printf("guarded %zu\n", guarded.load());
  bookkeep([](auto& blocks) {
    std::map<Origin, long> counts;
    for (auto& [block, origin] : blocks) ++counts[origin];
    for (auto& [origin, count] : counts) {
      if (count > kThousands) printf("leaks %#lx %zu\n", origin.first, origin.second);
    }
  });
}

}  // namespace

extern "C" void* malloc(size_t bytes) {
  if (!launching || busy) return __libc_malloc(bytes);
  const long offset = static_cast<char*>(__builtin_return_address(0)) - base;
  if (offset == site) {
    guard_last_page();
    mprotect(page = pages + kPage * guarded++, kPage, PROT_READ | PROT_WRITE);
    return page;
  }
  void* block = __libc_malloc(bytes);
  bookkeep([&](auto& blocks) { blocks[block] = {offset, bytes}; });
  return block;
}

extern "C" void free(void* block) {
  if (live && !busy) bookkeep([&](auto& blocks) { blocks.erase(block); });
  __libc_free(block);
}

extern "C" int InitializeInjection() {
  Dl_info cupti;
  dladdr(dlsym(RTLD_DEFAULT, "cuptiSubscribe"), &cupti);
  base = static_cast<char*>(cupti.dli_fbase);
  if (const char* given = getenv("LEAK_SITE")) site = strtol(given, nullptr, 0);
  pages = static_cast<char*>(mmap(nullptr, kPage * kPages, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  live = new std::map<void*, Origin>;

  CUpti_SubscriberHandle subscriber;
  cuptiSubscribe(&subscriber, on_launch, nullptr);
  for (CUpti_CallbackId id = 1; id < CUPTI_DRIVER_TRACE_CBID_SIZE; ++id) {
    const char* name = nullptr;
    cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name);
    for (const char* pattern : {"cuLaunch*Kernel*", "cuMemcpy*", "cuMemset*"}) {
      if (name && fnmatch(pattern, name, 0) == 0) cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
    }
  }
  cuptiActivityRegisterCallbacks(on_request, on_complete);
  for (auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET}) {
    cuptiActivityEnable(kind);
    if (getenv("LEAK_IDLE")) cuptiActivityDisable(kind);
  }
  return atexit(report) == 0;
}
