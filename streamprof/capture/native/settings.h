#pragma once

#include <string>
#include <vector>

#include "clock.h"

namespace streamprof {

// How to capture. The Python side checks the values and always sends them all, as lines of "key value".
struct Settings {
  size_t queue_bytes = 0;
  Millis flush_interval{0};
  std::vector<std::string> package_dirs;

  static Settings parse(std::string_view text);
};

// Splits "key the rest" at its first space.
std::pair<std::string, std::string> split_word(std::string_view line);

}  // namespace streamprof
