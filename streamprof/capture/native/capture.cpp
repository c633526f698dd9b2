#include "capture.h"

#include <errno.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "activity.h"
#include "buffers.h"
#include "callbacks.h"
#include "cupti_api.h"
#include "driver.h"

namespace streamprof {
namespace {

// How long an exiting process is kept waiting: for its queued GPU work, and for a reader that takes nothing.
constexpr Millis kWorkPatienceAtExit{250};
constexpr Millis kReaderPatienceAtExit{2'000};
// After a stop command nobody waits on this thread, so a busy reader can have longer.
constexpr Millis kReaderPatience{60'000};
constexpr Millis kUrgentInterval{1};

}  // namespace

void Capture::start(const Settings& settings) {
  settings_ = settings;
  load_cupti(settings.package_dirs);
  queues().budget.limit = settings.queue_bytes;
  queues().budget.used = 0;
  queues().gpu.open();
  queues().host.open();
  collected_ns_ = now_ns();

  callbacks::subscribe();
  try {
    activity::enable();
  } catch (...) {
    abandon();
    throw;
  }
  Frame frame;
  frame.add(StartedRecord{frame.text(program_invocation_short_name), collected_ns_, getpid(),
                          frame.text(cupti().path), cupti().version});
  channel_.post(std::move(frame));
}

void Capture::run() {
  while (channel_.connected() && !stop_by_ && !exiting_) {
    // The interval starts after the flush, so that there is time to send however long flushes take.
    auto interval = flushes_.empty() ? settings_.flush_interval : kUrgentInterval;
    for (const auto& command : channel_.exchange(Steady::now() + interval)) obey(command);
    activity::flush();
    answer_flushes();
    // While the reader is behind, records gather in the queues, into fewer and larger frames.
    if (channel_.idle()) collect();
  }
  finish();
}

void Capture::obey(const std::string& command) {
  auto [verb, argument] = split_word(command);
  if (verb == "flush") flushes_.push_back({std::stoull(argument), buffers().mark()});
  if (verb == "stop") stop_by_ = Steady::now() + Millis(std::stoll(argument));
}

// Moves everything that has been queued or counted into the channel.
void Capture::collect() {
  std::deque<Frame> frames;
  queues().host.drain(frames);
  queues().gpu.drain(frames);

  // Records prove that CUDA is up, so the driver can now be asked, and the reader learns the GPUs before their work.
  Frame news;
  if (!devices_described_ && !frames.empty()) devices_described_ = describe_devices(news);
  int64_t since_ns = std::exchange(collected_ns_, now_ns());
  if (uint64_t dropped = activity::take_dropped()) {
    news.add(LossRecord{news.text("cupti"), since_ns, collected_ns_, dropped});
  }
  if (news.bytes() != 0) channel_.post(std::move(news));
  channel_.post_drained(std::move(frames));
}

void Capture::answer_flushes() {
  for (; !flushes_.empty() && buffers().all_back(flushes_.front().mark); flushes_.pop_front()) {
    collect();
    Frame frame;
    frame.add(FlushedRecord{flushes_.front().ticket});
    channel_.post(std::move(frame));
  }
}

// Waits, until the time to stop, for the work submitted so far. It never synchronises: that could break a graph
// capture in another thread.
void Capture::await_submitted_work() {
  const uint64_t mark = buffers().mark();
  for (activity::flush(); !buffers().all_back(mark) && channel_.connected(); activity::flush()) {
    if (exiting_) stop_by_ = std::min(stop_by_.value_or(Steady::time_point::max()), Steady::now() + kWorkPatienceAtExit);
    if (Steady::now() >= *stop_by_) return;
    if (channel_.idle()) collect();
    for (const auto& command : channel_.exchange(Steady::now() + kUrgentInterval)) obey(command);
  }
}

void Capture::finish() {
  await_submitted_work();
  // Other threads may have submitted more in the meantime.
  activity::disable();
  await_submitted_work();
  activity::force_flush();
  callbacks::unsubscribe();
  queues().gpu.close();
  queues().host.close();
  collect();

  Frame frame;
  frame.add(StoppedRecord{now_ns()});
  channel_.post(std::move(frame));
  channel_.send_all(exiting_ ? kReaderPatienceAtExit : kReaderPatience);
}

void Capture::abandon() {
  activity::disable();
  callbacks::unsubscribe();
  queues().gpu.close();
  queues().host.close();
}

void Capture::report_failure(const char* message) {
  Frame frame;
  frame.add(NoticeRecord{frame.text(message)});
  channel_.post(std::move(frame));
  channel_.send_all(kReaderPatienceAtExit);
}

}  // namespace streamprof
