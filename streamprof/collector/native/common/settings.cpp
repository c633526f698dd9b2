#include "common/settings.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <stdexcept>

namespace streamprof {
namespace {

// Removes and returns the text up to a separator.
std::string_view take_until(std::string_view& text, char separator) {
  std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

}  // namespace

std::pair<std::string, std::string> split_word(std::string_view line) {
  std::string word(take_until(line, ' '));
  return {word, std::string(line)};
}

std::vector<std::string> split_words(std::string_view line) {
  std::vector<std::string> words;
  while (!line.empty()) words.emplace_back(take_until(line, ' '));
  return words;
}

void Settings::set(std::string_view line) {
  auto [key, value] = split_word(line);
  const auto words = split_words(value);
  if (key == "queue_bytes") queue_bytes = std::stoull(value);
  if (key == "flush_interval_ms") flush_interval = Millis(std::stoll(value));
  if (key == "host_sample_interval_ns") host_sample_interval = std::chrono::nanoseconds(std::stoll(value));
  if (key == "per_thread_buffers") per_thread_buffers = value == "1";
  if (key == "device_buffer_bytes") device_buffer_bytes = std::stoull(value);
  if (key == "device_buffer_limit") device_buffer_limit = std::stoull(value);
  if (key == "package_dir") package_dirs.push_back(value);
  if (key == "group_rule") group_rules.push_back(split_word(value));
  if (key == "calls") calls = {words.begin(), words.end()};
  if (key == "kinds") kinds = {words.begin(), words.end()};
  if (key == "enter_exit") enter_exit = value == "1";
  if (key == "paused") paused = value == "1";
  if (key == "paused_by_budget") paused_by_budget = value == "1";
  if (key == "read_ahead_trial") read_ahead_trial = value == "1";
  if (key == "detach") detach = value == "1";
  if (key == "graphs") whole_graphs = value == "whole";
  if (key == "budgeted") budgeted = value == "1";
  if (key == "read_ahead") read_ahead = value == "1";
  if (key == "pending_work") pending_work = value == "1";
  if (key == "watch_torch_profiler") watch_torch_profiler = value == "1";
  if (key == "clock_offset_ns") clock_offset_ns = std::stoll(value);
  if (key == "spill_bytes") spill_bytes = std::stoull(value);
  if (key == "spill_folder") spill_folder = value;
  if (key == "worker_exit_script") worker_exit_script = value;
  if (key == "rank_variables") rank_variables = words;
}

Settings Settings::parse(std::string_view text) {
  Settings settings;
  while (!text.empty()) settings.set(take_until(text, '\n'));
  if (settings.queue_bytes == 0 || settings.flush_interval <= Millis(0)) {
    throw std::runtime_error("STREAMPROF_SETTINGS did not reach this process. Pass the whole environment on to it.");
  }
  return settings;
}

std::string read_file(const std::string& path) {
  std::string text;
  auto close = [](FILE* file) { fclose(file); };
  std::unique_ptr<FILE, decltype(close)> file(fopen(path.c_str(), "re"), close);
  for (int next; file && (next = fgetc(file.get())) != EOF;) text += static_cast<char>(next);
  return text;
}

std::string inherited_settings() {
  const char *inherited = getenv("STREAMPROF_SETTINGS"), *socket = getenv("STREAMPROF_SOCKET");
  if (!inherited || !socket) return "";
  return inherited + ('\n' + read_file(socket + std::string(".settings")));
}

}  // namespace streamprof
