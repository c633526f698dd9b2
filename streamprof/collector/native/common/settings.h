#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/clock.h"

namespace streamprof {

// The capture's settings. collector/settings.py explains and validates them, and sends them as lines of "key value".
struct Settings {
  size_t queue_bytes = 0;
  Millis flush_interval{0};
  std::chrono::nanoseconds host_sample_interval = Millis(10);
  std::optional<bool> per_thread_buffers;
  size_t device_buffer_bytes = 0;  // For this and the next, 0 keeps CUPTI's default.
  size_t device_buffer_limit = 0;
  int64_t clock_offset_ns = 0;
  uint64_t spill_bytes = 0;
  std::string spill_folder;
  bool detach = false;
  bool budgeted = false;
  bool whole_graphs = false;
  bool read_ahead = false;
  bool read_ahead_trial = false;
  bool pending_work = false;
  bool watch_torch_profiler = false;
  std::string worker_exit_script;
  std::vector<std::string> rank_variables;
  std::vector<std::string> package_dirs;
  std::vector<std::pair<std::string, std::string>> group_rules;  // From model/calls.py.

  // These may change while running.
  std::set<std::string> calls;  // Names of calls, groups and domains.
  std::set<std::string> kinds;
  bool enter_exit = false;
  bool paused = false;
  bool paused_by_budget = false;

  bool wants(const char* kind) const { return kinds.count(kind) != 0; }
  bool wants_origins() const { return wants("stacks") || wants("operators"); }
  void set(std::string_view line);

  static Settings parse(std::string_view text);
};

// Returns the settings of a process under `streamprof run`: those in its environment, followed by any later changes.
std::string inherited_settings();

// Returns an empty string if the file cannot be read.
std::string read_file(const std::string& path);

// Splits "key the rest" at its first space.
std::pair<std::string, std::string> split_word(std::string_view line);

std::vector<std::string> split_words(std::string_view line);

}  // namespace streamprof
