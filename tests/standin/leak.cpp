// The leak of CUPTI 13.0 to 13.3. On a thread that has built a graph, one call of malloc makes a block for each kernel.
// A graph keeps its node's block, and a launch or a copy drops its own.
//
//   STANDIN_FREES=1   a launch's block is freed after all
#include <atomic>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "tool.h"

#ifdef __x86_64__
// build.py places this so that malloc returns to where it does in the build that this library passes for.
extern "C" __attribute__((visibility("hidden"))) uint64_t* new_block();
asm(R"(
  .pushsection .leak, "ax", @progbits
new_block:
  .cfi_startproc
  sub $8, %rsp
  .cfi_adjust_cfa_offset 8
  mov $24, %edi
  call malloc@PLT
  add $8, %rsp
  .cfi_adjust_cfa_offset -8
  ret
  .cfi_endproc
  .popsection
)");
#else
static uint64_t* new_block() { return static_cast<uint64_t*>(malloc(24)); }
#endif

namespace {

struct Marked {
  uint64_t* block;
  uint64_t mark;

  bool is_spoilt() const { return block && *block != mark; }
};

std::mutex mutex;
auto& of_launches = *new std::set<void*>;
auto& of_nodes = *new std::vector<Marked>;
std::atomic<uint64_t> marks{0};
std::atomic<int> spoilt{0};
const bool frees = setting("STANDIN_FREES", 0);
const bool leaks = setting("STANDIN_CUPTI", 130001) / 100 >= 1300 && setting("STANDIN_CUPTI", 130001) / 100 < 1304;

thread_local int built_in_life = -1;
thread_local Marked of_launch;

Marked new_marked() {
  uint64_t* block = new_block();
  return {block, *block = ++marks};
}

}  // namespace

void leak_within(CUpti_CallbackDomain domain, CUpti_CallbackId id, int life) {
  if (!leaks || domain != CUPTI_CB_DOMAIN_DRIVER_API) return;
  const bool is_eager = id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel || id == CUPTI_DRIVER_TRACE_CBID_cuMemcpyHtoDAsync_v2;
  if (id == CUPTI_DRIVER_TRACE_CBID_cuGraphInstantiateWithFlags) {
    built_in_life = life;
    std::lock_guard lock(mutex);
    of_nodes.push_back(new_marked());
  } else if (is_eager && built_in_life == life) {
    of_launch = new_marked();
    std::lock_guard lock(mutex);
    of_launches.insert(of_launch.block);
  }
}

void leak_before_return() {
  const Marked own = std::exchange(of_launch, {});
  spoilt += own.is_spoilt();
  if (frees) free(own.block);
}

extern "C" int standin_launch_blocks() {
  std::lock_guard lock(mutex);
  return std::exchange(of_launches, {}).size();
}

extern "C" int standin_spoilt_blocks() {
  std::lock_guard lock(mutex);
  int count = spoilt;
  for (const Marked& node : of_nodes) count += node.is_spoilt();
  return count;
}
