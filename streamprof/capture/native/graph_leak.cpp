#include "graph_leak.h"

#include <atomic>

#include "cupti_api.h"

namespace streamprof::graph_leak {
namespace {

std::atomic<bool> certain{false}, begun{false}, unheard{false}, conditional{false};
std::atomic<uint64_t> leaked{0}, settled_at{0};

bool afflicts_this_version() { return 130'000 <= cupti().version && cupti().version < 130'400; }

}  // namespace

bool depends_on(const Call& call) { return (call.instantiates || call.makes_condition) && afflicts_this_version(); }

void on_call(const Call& call) noexcept {
  if (!depends_on(call)) return;
  if (call.instantiates) certain = begun = true;
  if (call.makes_condition) conditional = true;
  unsettle();
}

void on_kernel(bool of_graph) noexcept {
  if (of_graph) {
    if (unheard && !begun) begun = true;
  } else if (begun) {
    leaked.fetch_add(1, std::memory_order_relaxed);
  }
}

void unsettle() noexcept { settled_at = leaked.load(); }

void on_left_attached() { unheard = afflicts_this_version(); }

void on_finalized() {
  certain = begun = unheard = conditional = false;
  leaked = settled_at = 0;
}

bool is_certain() { return certain; }

uint64_t launches() { return leaked; }

uint64_t steady_launches() {
  const uint64_t since = settled_at, now = leaked;
  return now > since ? now - since : 0;
}

bool has_conditional_nodes() { return conditional; }

}  // namespace streamprof::graph_leak
