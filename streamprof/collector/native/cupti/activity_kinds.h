// The kinds of CUPTI activity record that the collector reads.
#pragma once

#include <cupti.h>

namespace streamprof {

struct ActivityKind {
  enum class Enabled {
    Always,
    ByOption,    // While the `capture` setting includes `option`.
    ByGraphs,    // As `WholeGraphs` decides.
    OnlyToDump,  // For a moment, to list the objects that already exist.
  };

  CUpti_ActivityKind kind;
  void (*decode)(const CUpti_Activity& record);
  Enabled enabled;
  const char* option = nullptr;
  // If set, this is called before the kind is enabled, and both wait until CUDA is initialized.
  CUptiResult (*prepare)() = nullptr;
};

struct ActivityKinds {
  const ActivityKind *first, *last;

  const ActivityKind* begin() const { return first; }
  const ActivityKind* end() const { return last; }
};

// Returns the table of kinds, in the order in which they are enabled.
ActivityKinds activity_kinds();

// Converts one of CUPTI's records to ours and enqueues it. A kind that is not in the table is skipped.
void decode(const CUpti_Activity& record) noexcept;

}  // namespace streamprof
