// One range, from NVTX or from streamprof.range.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "transport/frame.h"

namespace streamprof {

// A range's record is sent when the last reference to it is dropped. Launches hold references until their work has been
// delivered, so that is exactly when its GPU time is final.
class Range {
 public:
  Range(const char* form, std::string_view domain, std::string_view name, std::string_view tags);
  Range(const Range&) = delete;
  ~Range();

  void add_work(int64_t start_ns, int64_t end_ns, int64_t kernels);

  // Sends its record, with the work that has been added since the previous one.
  void report() noexcept;

  const std::string name;
  int64_t id = 0;
  int64_t parent_id = -1;
  int32_t depth = 0;
  int32_t tid = 0;
  int64_t start_ns = 0;
  int64_t end_ns = 0;  // 0 while it is open.
  bool cut = false;    // It was ended by a pause, not by the program.

 private:
  struct Work {
    int64_t total_ns = 0, kernels = 0, start_ns = 0, end_ns = 0;
  };

  const char* form_;
  const std::string domain_, tags_;
  std::mutex mutex_;
  Work work_;
};

// The ranges and the external id that applied to a thread at one moment.
struct Scope {
  std::vector<std::shared_ptr<Range>> ranges;  // In the order in which they opened.
  int64_t external_id = -1;
};

// Fills in a record's innermost range and external id. The scope may be null.
template <class Record>
void set_scope_fields(Record& record, Frame& frame, const Scope* scope) {
  const Range* innermost = scope && !scope->ranges.empty() ? scope->ranges.back().get() : nullptr;
  record.range = frame.text(innermost ? std::string_view(innermost->name) : "");
  record.range_id = innermost ? innermost->id : -1;
  record.external_id = scope ? scope->external_id : -1;
}

}  // namespace streamprof
