#pragma once

#include <atomic>

#include "common/notice.h"
#include "common/settings.h"

namespace streamprof {

// Decides whether graphs are traced whole, and turns that on.
//
// CUPTI prepares a graph for it as the graph is instantiated. Launching an earlier graph crashes the program on 13.0,
// and gives no record on 13.5. So it is turned on only in a process that has no context yet, and so no graph.
class WholeGraphs {
 public:
  // Call as tracing begins, once buffers are set up. Returns a notice if graphs are not traced as the settings ask.
  MaybeNotice begin(const Settings& settings, bool inside_init);
  void end();

  // Call in place of `end` when another tool has taken CUPTI over.
  void abandon() { is_on_ = false; }
  // Call when CUPTI has been finalized.
  void forget() { was_on_ = false; }

  bool is_on() const { return is_on_.load(std::memory_order_relaxed); }
  bool was_on() const { return was_on_; }

 private:
  bool enable();

  std::atomic<bool> is_on_{false};
  bool was_on_ = false;
};

}  // namespace streamprof
