#include "attribution/range.h"

#include <algorithm>
#include <utility>

#include "collector.h"

namespace streamprof {

Range::Range(const char* form, std::string_view domain, std::string_view title, std::string_view tags)
    : name(title), form_(form), domain_(domain), tags_(tags) {}

Range::~Range() {
  if (end_ns != 0) report();
}

void Range::add_work(int64_t start, int64_t end, int64_t kernels) {
  std::lock_guard lock(mutex_);
  work_.kernels += kernels;
  if (start <= 0 || end < start) return;
  work_.total_ns += end - start;
  work_.start_ns = work_.start_ns ? std::min(work_.start_ns, start) : start;
  work_.end_ns = std::max(work_.end_ns, end);
}

void Range::report() noexcept {
  std::unique_lock lock(mutex_);
  const Work work = std::exchange(work_, {});
  lock.unlock();
  const int64_t end = end_ns ? end_ns : now_ns();
  collector().queues.host.push(start_ns, end, [&](Frame& frame) {
    return RangeRecord{frame.text(name), start_ns, end, tid, id, parent_id, depth,
                       frame.text(domain_), frame.text(form_), frame.text(tags_), end_ns != 0 && !cut,
                       work.total_ns, work.kernels, work.start_ns, work.end_ns};
  });
}

}  // namespace streamprof
