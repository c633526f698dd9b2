#include "leak_plug.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>

#include "cupti_api.h"
#include "driver.h"
#include "driver_stack.h"
#include "loaded_library.h"

namespace streamprof::leak_plug {
namespace {

struct Build {
  const char* id;
  uintptr_t site;  // Where the call of malloc returns to.
};

// All for x86-64. tests/gpu/test_leak_plug.py finds the site, and checks that eager work's block is not used later.
constexpr Build kBuilds[] = {
    {"bbad40f4d45ac026ab43703fe5ff6445ae061b9e", 0x12a9b4},  // 13.0.48
    {"a2d7685d1c4e3235965acbcfa7ea61310d541191", 0x129994},  // 13.0.85
    {"971bd62e61c1bb7750e798672cd8649b672952a4", 0x154314},  // 13.1.75
    {"a2570fd37b726cea6c37b4e1450713cb07968383", 0x156614},  // 13.1.115
    {"718f72189503c318dfc86681b6ec17ae646f0ff7", 0x1b4254},  // 13.2.23
    {"69de6aa741b01dcbb30d8c3b5b614ef1e7410e49", 0x1b4554},  // 13.2.75
    {"21fa0cea8c6cf8754abfa5484f5b9d332da60ea2", 0x1b46d4},  // 13.2.86
    {"043dacf648dee7c9b1270f8df0fd6d01cb0f86b5", 0x1c4e54},  // 13.3.35
    {"255b46b55862a70a9863853ae306b2e6ac1f8c11", 0x1c5394},  // 13.3.75
};

struct alignas(16) Block {
  char bytes[24];
  std::atomic<bool> held;
};

// One block for each thread would do where this was measured. With a ring, and with frees of it ignored, it is also
// safe on a GPU or a driver where CUPTI keeps the block until the kernel has run.
constexpr size_t kBlocks = 1 << 16;
constexpr int kMostTries = 64;
Block ring[kBlocks];
std::atomic<size_t> turns{0};

// A thread holds its last block until it needs another or ends, since its call may be held up for any time.
pthread_key_t last_block;

constexpr uint64_t kMissesForgiven = 1000;
std::atomic<uint64_t> misses{0};
std::atomic<uintptr_t> site{0};

void let_go(void* block) { static_cast<Block*>(block)->held.store(false, std::memory_order_release); }

Block* take_block() {
  for (int tries = 0; tries < kMostTries; ++tries) {
    Block& block = ring[turns.fetch_add(1, std::memory_order_relaxed) % kBlocks];
    if (block.held.exchange(true, std::memory_order_acquire)) continue;
    if (void* last = pthread_getspecific(last_block)) let_go(last);
    pthread_setspecific(last_block, &block);
    return &block;
  }
  return nullptr;
}

void* allocate(size_t bytes) noexcept {
  const auto caller = reinterpret_cast<uintptr_t>(__builtin_return_address(0));
  if (caller == site.load(std::memory_order_acquire) && bytes == sizeof(Block::bytes)) {
    const Call* call = driver_stack::current_call();
    if (Block* block = call && call->is_eager ? take_block() : nullptr) return block->bytes;
    if (!call || !call->is_of_graph) misses.fetch_add(1, std::memory_order_relaxed);
  }
  return std::malloc(bytes);
}

void release(void* place) noexcept {
  if (reinterpret_cast<uintptr_t>(place) - reinterpret_cast<uintptr_t>(ring) >= sizeof ring) std::free(place);
}

template <class Function>
void bind(void** slot, Function* function) {
  __atomic_store_n(slot, reinterpret_cast<void*>(function), __ATOMIC_SEQ_CST);
}

}  // namespace

void fit() {
  if (site) return;
  const LoadedLibrary library(cupti().handle);
  const std::string id = library.build_id();
  for (const Build& build : kBuilds) {
    if (id != build.id || !driver() || pthread_key_create(&last_block, let_go) != 0) continue;
    driver_stack::prepare();
    site = library.base() + build.site;
    bind(library.import_slot("free"), release);
    bind(library.import_slot("malloc"), allocate);
  }
}

bool holds() { return site && misses <= kMissesForgiven; }

}  // namespace streamprof::leak_plug
