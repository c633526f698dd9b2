#pragma once

#include <optional>
#include <string>

namespace streamprof {

// A message for the user. Programs go by the code, so the message can be reworded.
struct Notice {
  const char* code;
  std::string message;
};

using MaybeNotice = std::optional<Notice>;

// Each of these must also be listed in model/notices.py.
namespace code {

constexpr char kNotProfiling[] = "not_profiling";
constexpr char kCannotResume[] = "cannot_resume";
constexpr char kFaultyCupti[] = "faulty_cupti";
constexpr char kCaptureRefused[] = "capture_refused";
constexpr char kGraphsNotWhole[] = "graphs_not_whole";
constexpr char kGraphsMayBeMissing[] = "graphs_may_be_missing";
constexpr char kCallsRefused[] = "calls_refused";
constexpr char kRecordsUnreadable[] = "records_unreadable";
constexpr char kRecordsNotReturned[] = "records_not_returned";
constexpr char kFlushFailed[] = "flush_failed";
constexpr char kFlushForced[] = "flush_forced";
constexpr char kReadAheadMismatch[] = "read_ahead_mismatch";
constexpr char kClockChanged[] = "clock_changed";
constexpr char kNotDetached[] = "not_detached";
constexpr char kCuptiTakenOver[] = "cupti_taken_over";
constexpr char kTorchProfilerRefused[] = "torch_profiler_refused";
constexpr char kNoHostSamples[] = "no_host_samples";
constexpr char kNoCounters[] = "no_counters";
constexpr char kInvalidMetrics[] = "invalid_metrics";

}  // namespace code
}  // namespace streamprof
