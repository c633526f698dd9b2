#include "cupti/whole_graphs.h"

#include "collector.h"

namespace streamprof {
namespace {

bool may_have_graphs() {
  Driver& driver = collector().driver;
  if (driver.count_devices() < 0) return false;
  return driver.may_have_primary_context() || collector().activity.may_have_context();
}

Notice traced_by_nodes(const std::string& reason) {
  return {code::kGraphsNotWhole, "graphs are traced by their nodes, and not whole: " + reason + "."};
}

}  // namespace

MaybeNotice WholeGraphs::begin(const Settings& settings, bool inside_init) {
  if (was_on_) {
    const bool stays_whole = cupti().can(Capability::TraceWholeGraphsAgain) && enable();
    return Notice{code::kGraphsMayBeMissing,
                  std::string("this process has traced whole graphs before, which CUPTI cannot undo. Graphs are now ") +
                      (stays_whole ? "traced whole, and those built since then" : "traced by their nodes, and some") +
                      " may be missing. Profile it once, or in a new process."};
  }
  if (!settings.whole_graphs) return {};
  if (const char* reason = why_unsupported(Capability::TraceWholeGraphs, cupti().version)) {
    return traced_by_nodes(reason);
  }
  if (!inside_init && may_have_graphs()) {
    return traced_by_nodes(
        "the program had already used a GPU, and a graph from before would crash it or be missed. Start profiling "
        "before the first use of a GPU, or use `streamprof run --graphs whole`");
  }
  return enable() ? MaybeNotice{} : traced_by_nodes("CUPTI refused");
}

bool WholeGraphs::enable() {
  is_on_ = cupti().ActivityEnable(CUPTI_ACTIVITY_KIND_GRAPH_TRACE) == CUPTI_SUCCESS;
  was_on_ |= is_on_;
  return is_on_;
}

void WholeGraphs::end() {
  if (is_on_.exchange(false)) cupti().ActivityDisable(CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
}

}  // namespace streamprof
