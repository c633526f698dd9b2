#include "cupti/capabilities.h"

#include <algorithm>
#include <iterator>

namespace streamprof {
namespace {

// The versions on which tests/gpu/test_read_ahead.py has passed.
constexpr uint32_t kReadable[] = {22, 24, 26, 28, 130'001, 130'101, 130'501};

struct Limit {
  bool (*applies_to)(uint32_t version);
  const char* reason;
};

struct Row {
  Capability capability;
  const char *if_supported, *if_not;  // What `streamprof doctor` says. The reason is added to the second.
  Limit limits[2];
};

constexpr Row kTable[] = {
    {Capability::Trace,
     "It is a supported version",
     "It is not supported",
     {{[](uint32_t v) { return v < 22 || v >= 140'000; }, "streamprof reads CUPTI 12.4 to 13.x"}}},

    {Capability::TraceWithoutKnownFaults,
     "It has no known faults",
     "It has known faults",
     {{[](uint32_t v) { return 130'000 <= v && v < 130'500; },
       "13.0 to 13.3 leak 32 bytes for each launch by a thread that has built a graph, 13.2 to 13.4 can lose records, "
       "and 13.2 can crash the program at a pause"}}},

    {Capability::ReadHeldBuffers,
     "Finished work is reported early, and a long-running kernel is named",
     "Finished work waits behind long kernels, and those are not named until they end",
     {{[](uint32_t v) { return std::count(std::begin(kReadable), std::end(kReadable), v) == 0; },
       "reading CUPTI's buffers early has not been verified on this version"}}},

    {Capability::SwitchWhileBusy,
     "Pausing and resuming do not hold up the program's CUDA calls",
     "Pausing and resuming hold up the program's CUDA calls",
     {{[](uint32_t v) { return v < 130'001; },
       "before 13.0 Update 1, switching kernel records during graph launches can deadlock or fault on the GPU"}}},

    // Older versions can give times of zero once they have a timestamp callback.
    {Capability::UseOurClock,
     "Times stay right if the system's clock is set",
     "Setting the system's clock can leave GPU work untimed",
     {{[](uint32_t v) { return v < 130'500; }, "only CUPTI 13.5 and later can use streamprof's own clock"}}},

    {Capability::Detach,
     "It can be detached, for --detach and --budget",
     "It cannot be detached, for --detach or --budget",
     {{[](uint32_t v) { return v < 24; }, "before 12.6, it cannot safely be attached a second time"},
      {[](uint32_t v) { return v / 100 == 1302; }, "13.2 crashes as it is detached"}}},

    {Capability::SampleCounters,
     "A whole installation of this version can sample hardware counters",
     "It cannot sample hardware counters",
     {{[](uint32_t v) { return v < 24; }, "counters need CUPTI 12.6 or later"}}},

    {Capability::TraceWholeGraphs,
     "It can trace graphs whole, for --graphs whole",
     "It cannot trace graphs whole, for --graphs whole",
     {{[](uint32_t v) { return v < 24; }, "CUPTI 12.4 can crash on the copies in a graph that is traced whole"}}},

    {Capability::TraceWholeGraphsAgain,
     "A process can trace whole graphs more than once",
     "A process can trace whole graphs only once",
     {{[](uint32_t v) { return v < 130'500; }, "before 13.5, a graph that was built in between can crash it"}}},
};

constexpr bool is_in_enum_order() {
  for (size_t i = 0; i < std::size(kTable); ++i) {
    if (static_cast<size_t>(kTable[i].capability) != i) return false;
  }
  return true;
}
static_assert(is_in_enum_order(), "the table is indexed by capability");

const Row& row_of(Capability capability) { return kTable[static_cast<size_t>(capability)]; }

}  // namespace

const char* why_unsupported(Capability capability, uint32_t version) {
  for (const Limit& limit : row_of(capability).limits) {
    if (limit.applies_to && limit.applies_to(version)) return limit.reason;
  }
  return nullptr;
}

const char* requirement_of(Capability capability) { return row_of(capability).limits[0].reason; }

std::string describe_capabilities(uint32_t version) {
  std::string lines;
  for (const Row& row : kTable) {
    const char* reason = why_unsupported(row.capability, version);
    lines += reason ? std::string(row.if_not) + ": " + reason : row.if_supported;
    lines += ".\n";
  }
  return lines;
}

const char* cupti_package(int driver_major) {
  return driver_major >= 13 ? "nvidia-cuda-cupti" : "nvidia-cuda-cupti-cu12";
}

}  // namespace streamprof
