#include "settings.h"

#include <algorithm>
#include <stdexcept>

namespace streamprof {

std::pair<std::string, std::string> split_word(std::string_view line) {
  size_t space = std::min(line.find(' '), line.size());
  return {std::string(line.substr(0, space)), std::string(line.substr(std::min(space + 1, line.size())))};
}

Settings Settings::parse(std::string_view text) {
  Settings settings;
  while (!text.empty()) {
    size_t end = std::min(text.find('\n'), text.size());
    auto [key, value] = split_word(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
    if (key == "queue_bytes") settings.queue_bytes = std::stoull(value);
    if (key == "flush_interval_ms") settings.flush_interval = Millis(std::stoll(value));
    if (key == "package_dir") settings.package_dirs.push_back(value);
  }
  if (settings.queue_bytes == 0 || settings.flush_interval <= Millis(0)) {
    throw std::runtime_error("STREAMPROF_SETTINGS did not reach this process. Pass the whole environment on to it.");
  }
  return settings;
}

}  // namespace streamprof
