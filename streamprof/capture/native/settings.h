#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "clock.h"

namespace streamprof {

// How to capture. The Python side checks the values and sends them as lines of "key value"; settings.py explains them.
struct Settings {
  size_t queue_bytes = 0;
  Millis flush_interval{0};
  std::optional<bool> per_thread_buffers;
  size_t device_buffer_bytes = 0;  // 0 leaves CUPTI's default, here and below.
  size_t device_buffer_limit = 0;
  bool detach = false;
  bool read_ahead_trial = false;
  std::vector<std::string> package_dirs;
  std::vector<std::pair<std::string, std::string>> group_rules;  // From model/calls.py.

  // These may change while running.
  std::set<std::string> calls;  // Names of calls, groups and domains.
  std::set<std::string> kinds;
  bool enter_exit = false;
  bool paused = false;
  bool resting = false;  // The pause is the budget's.

  bool wants(const char* kind) const { return kinds.count(kind) != 0; }
  void set(std::string_view line);

  static Settings parse(std::string_view text);
};

// The settings of a process under `streamprof run`: those that it inherited, and what has been changed since.
std::string inherited_settings();

// Splits "key the rest" at its first space.
std::pair<std::string, std::string> split_word(std::string_view line);

std::vector<std::string> split_words(std::string_view line);

}  // namespace streamprof
