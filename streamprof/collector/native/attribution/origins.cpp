#include "attribution/origins.h"

#include <cstring>

#include "collector.h"
#include "common/hash.h"

namespace streamprof {

template <class Read>
StackId OriginTracker::if_reading_stacks(Read read) noexcept try {
  OriginTracker& self = collector().origins;
  if (!self.reads_stacks_.load(std::memory_order_relaxed) || collector().process.is_forked_child()) return 0;
  const PythonBuild* python = collector().own_stacks.python();
  return python ? read(self, *python) : 0;
} catch (const std::bad_alloc&) {
  return 0;
}

OriginTracker::OriginTracker()
    : pytorch_({
          [] { return if_reading_stacks([](auto&, auto&) { return collector().own_stacks.current(); }); },
          [](const char* name) { return collector().ranges.open_annotation(name); },
          [](int64_t id) { collector().ranges.close(id); },
          [] {
            return if_reading_stacks([](auto& self, auto& python) { return self.backward_caller_.search(python); });
          },
          [](StackId outer, StackId inner) {
            return if_reading_stacks([&](auto&, auto&) { return collector().stacks.join(outer, inner); });
          },
      }) {}

void OriginTracker::configure(const Settings& settings) {
  reads_stacks_ = settings.wants("stacks");
  finds_operators_ = settings.wants("operators");
  pytorch_.enable(settings.wants("operators"), settings.wants("ranges"));
}

void OriginTracker::disable() {
  reads_stacks_ = finds_operators_ = false;
  pytorch_.disable();
  // Correlation ids may start again before tracing does.
  std::lock_guard lock(remembered_mutex_);
  remembered_.clear();
}

Origin OriginTracker::of_current_call(const Thread& thread, const Call& call, const char* kernel) {
  if (!kernel || !finds_operators_.load(std::memory_order_relaxed)) return of_current_call(thread, &call);
  // CUPTI does not promise that a name stays at one address, or that it is the only name ever to be there.
  return of_current_call(thread, reinterpret_cast<const void*>(hash_bytes(0, kernel, std::strlen(kernel))));
}

Origin OriginTracker::of_current_call(const Thread& thread, const void* what) {
  const bool reads_stacks = reads_stacks_.load(std::memory_order_relaxed);
  Origin origin;
  if (reads_stacks) origin.stack = collector().own_stacks.current();
  if (finds_operators_.load(std::memory_order_relaxed)) {
    const Operator found = pytorch_.current(origin.stack, what);
    origin = {reads_stacks && found.stack ? found.stack : origin.stack, found.stage, found.name};
  }
  if (origin.stack == 0 && thread.is_helper) {
    origin.stack = if_reading_stacks([](auto& self, auto& python) { return self.backward_caller_.recall(python); });
  }
  return origin;
}

Origin OriginTracker::without_unwanted_parts(const Origin& origin) const {
  Origin wanted = finds_operators_.load(std::memory_order_relaxed) ? origin : Origin{};
  wanted.stack = reads_stacks_.load(std::memory_order_relaxed) ? origin.stack : 0;
  return wanted;
}

void OriginTracker::remember(uint32_t correlation_id, const Origin& origin) {
  if (!origin.is_known()) return;
  std::lock_guard lock(remembered_mutex_);
  remembered_.resize(kRemembered);
  remembered_[correlation_id % kRemembered] = {correlation_id, origin};
}

Origin OriginTracker::recall(uint32_t correlation_id) {
  std::lock_guard lock(remembered_mutex_);
  if (remembered_.empty()) return {};
  const Remembered& found = remembered_[correlation_id % kRemembered];
  return found.correlation_id == correlation_id ? found.origin : Origin{};
}

}  // namespace streamprof
