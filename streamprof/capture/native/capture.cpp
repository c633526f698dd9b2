#include "capture.h"

#include <algorithm>
#include <utility>

#include "activity.h"
#include "api_calls.h"
#include "buffers.h"
#include "callbacks.h"
#include "cupti_api.h"
#include "driver.h"
#include "identity.h"
#include "launches.h"
#include "memory.h"
#include "pending.h"
#include "resources.h"

namespace streamprof {
namespace {

// How long an exiting process is kept waiting: for its queued GPU work, and for a reader that takes nothing.
constexpr Millis kWorkPatienceAtExit{250};
constexpr Millis kReaderPatienceAtExit{2'000};
// After a stop command nobody waits on this thread, so a busy reader can have longer.
constexpr Millis kReaderPatience{60'000};
// After an error that kills a context, its work never finishes. Other contexts get this long.
constexpr Millis kWorkPatienceAfterError{100};
constexpr Millis kUrgentInterval{1};

constexpr Millis kPendingInterval{250};
constexpr int64_t kOverdueNs = 400'000'000;

}  // namespace

void Capture::start(const Settings& settings, bool inside_init) {
  settings_ = settings;
  load_cupti(settings.package_dirs);
  learn_calls(settings);
  callbacks::subscribe();
  try {
    queues().budget.limit = settings.queue_bytes;
    queues().gpu.open();
    queues().host.open();
    collected_ns_ = now_ns();
    activity::enable(settings);

    Frame frame;
    frame.add(describe_process(frame));
    cuda_is_up_ = !inside_init && describe_devices(frame);
    channel_.post(std::move(frame));
    apply_settings();
    if (cuda_is_up_) activity::find_resources();
  } catch (...) {
    abandon();
    throw;
  }
}

void Capture::apply_settings() {
  ranges::enable(settings_.wants("ranges"));
  callbacks::configure(settings_);
  if (auto refused = activity::configure(settings_, cuda_is_up_); !refused.empty()) channel_.post_notice(refused, false);
  if (!settings_.wants("memory")) {
    activity::flush();
    memory::release_before(INT64_MAX);
    memory::reset();
  }
}

void Capture::run() {
  while (channel_.connected() && !stop_by_ && !exiting_) {
    step(flushes_waiting_ ? kUrgentInterval : settings_.flush_interval);
  }
  finish();
}

// Sends for the interval, and only then flushes, so that there is time to send however long flushes take.
void Capture::step(Millis interval) {
  for (const auto& command : channel_.exchange(Steady::now() + interval)) obey(command);
  progress_.note();
  activity::flush();

  if (api_calls::take_fatal_error() && !give_up_on_work_) give_up_on_work_ = Steady::now() + kWorkPatienceAfterError;
  if (give_up_on_work_ && Steady::now() >= *give_up_on_work_) {
    activity::force_flush();
    give_up_on_work_.reset();
  }
  for (uint64_t ticket : progress_.advance()) {
    --flushes_waiting_;
    collect();
    acknowledge(ticket);
  }
  // While the reader is behind, records gather in the queues, into fewer and larger frames.
  if (channel_.idle()) collect();
}

void Capture::obey(const std::string& command) {
  auto [verb, argument] = split_word(command);
  if (verb == "flush") {
    progress_.note(std::stoull(argument));
    ++flushes_waiting_;
  } else if (verb == "set") {
    settings_.set(argument);
  } else if (verb == "apply") {
    if (!stop_by_) apply_settings();
    acknowledge(std::stoull(argument));
  } else if (verb == "stop") {
    stop_by_ = Steady::now() + Millis(std::stoll(argument));
  }
}

void Capture::acknowledge(uint64_t ticket) {
  channel_.post_record([&](Frame&) { return DoneRecord{ticket}; });
}

// Moves everything that has been queued or counted into the channel.
void Capture::collect() {
  // Drained in this order and sent in the other, a range follows all its work.
  std::deque<Frame> host, gpu;
  queues().host.drain(host);
  queues().gpu.drain(gpu);

  // The driver is not asked until it is known to be up. The reader learns the GPUs before their work.
  Frame news;
  if (!cuda_is_up_ && (resources::any_context() || !gpu.empty()) && (cuda_is_up_ = describe_devices(news))) {
    if (!stop_by_) apply_settings();
  }
  int64_t since_ns = std::exchange(collected_ns_, now_ns());
  if (uint64_t dropped = activity::take_dropped()) {
    news.add(LossRecord{news.text("cupti"), since_ns, collected_ns_, dropped});
  }
  if (settings_.wants("pending") && Steady::now() >= pending_due_) {
    pending_due_ = Steady::now() + kPendingInterval;
    describe_pending(news, collected_ns_ - kOverdueNs);
  }
  if (news.bytes() != 0) channel_.post(std::move(news));
  channel_.post_drained(std::move(gpu));
  channel_.post_drained(std::move(host));
}

// Waits, until the time to stop, for the work submitted so far. It never synchronises: that could break a graph
// capture in another thread.
void Capture::await_submitted_work() {
  const uint64_t mark = buffers().mark();
  for (activity::flush(); !buffers().all_back(mark) && channel_.connected(); step(kUrgentInterval)) {
    if (exiting_) stop_by_ = std::min(*stop_by_, Steady::now() + kWorkPatienceAtExit);
    if (Steady::now() >= *stop_by_) return;
  }
}

void Capture::finish() {
  if (!stop_by_) stop_by_ = Steady::now() + kWorkPatienceAtExit;
  await_submitted_work();
  // Other threads may have submitted more in the meantime.
  activity::disable();
  await_submitted_work();
  activity::force_flush();
  callbacks::unsubscribe();
  launches().retire_before(UINT64_MAX);
  memory::release_before(INT64_MAX);
  ranges::report_open();
  queues().gpu.close();
  queues().host.close();
  collect();
  memory::reset();

  channel_.post_record([](Frame&) { return StoppedRecord{now_ns()}; });
  channel_.send_all(exiting_ ? kReaderPatienceAtExit : kReaderPatience);
}

void Capture::abandon() {
  activity::disable();
  callbacks::unsubscribe();
  for (Queue* queue : {&queues().gpu, &queues().host}) {
    queue->close();
    queue->discard();
  }
  launches().retire_before(UINT64_MAX);
  memory::reset();
}

void Capture::report_failure(const char* message) {
  channel_.post_notice(message, true);
  channel_.send_all(kReaderPatienceAtExit);
}

}  // namespace streamprof
