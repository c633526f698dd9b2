// A capture's main loop, and its commands.
#include "lifecycle/capture.h"

#include <thread>
#include <utility>

#include "collector.h"
#include "cupti/pending.h"

namespace streamprof {
namespace {

// How long an exiting process waits for a reader that is not reading.
constexpr Millis kSendTimeoutAtExit{2'000};
// After a stop command the program is not waiting for this thread, so a busy reader is given longer.
constexpr Millis kSendTimeout{60'000};
// How long a pause waits for running GPU work.
constexpr Millis kWorkTimeoutAtPause{10'000};
constexpr Millis kPausedInterval{50};

// How often to look for pending work and for a start of torch.profiler.
constexpr Millis kPeriodicCheckInterval{250};
constexpr Millis kCommunicatorCheckInterval{100};
// A call or GPU work is reported as pending once it is this old.
constexpr int64_t kPendingAfterNs = 400'000'000;

bool is_tracing() { return collector().state.is(TracingState::Tracing); }

}  // namespace

Capture::Capture(int socket) : channel_(socket, collector().queues.budget) {}

void Capture::start(const Settings& settings, bool inside_init) {
  settings_ = settings;
  injected_ = inside_init;
  collector().clock_offset_ns = settings.clock_offset_ns;
  started_ns_ = now_ns();
  collector().identity.choose_variables(settings.rank_variables);
  collector().identity.read_environment();
  collector().other_tools.watch_torch_profiler(settings.watch_torch_profiler);
  collector().own_stacks.find_interpreter();
  collector().stacks.restart(collector().graph_nodes.stacks());
  collector().graph_contents.restart();
  if (inside_init) collector().worker_exit_script.schedule(settings.worker_exit_script);
  channel_.attach_descriptor(counts_.take_descriptor());
  channel_.allow_spilling(settings.spill_folder, settings.spill_bytes);
  Queues& queues = collector().queues;
  queues.budget.limit = settings.queue_bytes;
  queues.gpu.open(&counts_->gpu);
  queues.host.open(&counts_->host);
  try {
    if (!settings.paused) return start_tracing(inside_init);
    collector().driver.major_version();  // Throws if there is no driver.
    collector().ranges.enable(false);
    send_status();
  } catch (...) {
    abandon();
    throw;
  }
}

void Capture::run() {
  while (channel_.connected() && !stop_deadline_ && !collector().process.is_exiting()) {
    if (!apply_tickets_.empty()) {
      apply_settings();
    } else {
      step(flushes_waiting_ ? kPollInterval : is_tracing() ? settings_.flush_interval : kPausedInterval);
    }
  }
  finish();
}

// Sends for the whole interval and then flushes, so that there is time to send however long a flush takes.
void Capture::step(Millis interval) {
  for (const auto& command : channel_.exchange(Steady::now() + interval)) handle_command(command);
  if (!channel_.connected()) std::this_thread::sleep_for(kPollInterval);
  if (is_tracing()) collector().origins.poll();
  progress_.add_checkpoint();
  check_for_takeover(std::exchange(flush_just_requested_, false) ? Urgency::BeforeRequestedFlush : Urgency::Routine);
  if (may_call_cupti()) {
    if (is_tracing() && period_->has_seen_nccl != collector().collectives.is_in_use()) configure();
    const bool flushed = collector().activity.flush();
    collector().cupti_clock.measure();
    if (flushed) collector().read_ahead.send_finished_work(settings_);
    notify(watchdog_.check(!flushed));
  }
  for (uint64_t ticket : progress_.advance()) {
    --flushes_waiting_;
    if (host_sampler_) host_sampler_->flush();
    collect();
    acknowledge(ticket);
  }
  // While the reader is behind, records stay in the queues, where they form fewer and larger frames.
  if (channel_.idle()) {
    collect();
  } else if (channel_.can_spill() && collector().queues.budget.used > settings_.queue_bytes / 4) {
    collect();
    channel_.spill();
  }
}

// While tracing is paused, another tool may be using CUPTI.
bool Capture::may_call_cupti() const { return collector().state.is_subscribed() && !period_->takeover_suspected; }

void Capture::handle_command(const std::string& command) {
  auto [verb, argument] = split_word(command);
  if (verb == "flush") {
    progress_.add_checkpoint(std::stoull(argument));
    ++flushes_waiting_;
    flush_just_requested_ = true;
  } else if (verb == "set") {
    settings_.set(argument);
  } else if (verb == "apply") {
    apply_tickets_.push_back(std::stoull(argument));
  } else if (verb == "stop") {
    stop_deadline_ = Steady::now() + Millis(std::stoll(argument));
  }
}

// Pauses, resumes or reconfigures tracing to match the settings.
void Capture::apply_settings() {
  const auto tickets = std::exchange(apply_tickets_, {});
  check_for_takeover(Urgency::BeforeChange);
  if (is_tracing()) {
    settings_.paused ? stop_tracing(Steady::now() + kWorkTimeoutAtPause) : configure();
  } else if (!settings_.paused) {
    try {
      Stopwatch stopwatch(switching_);
      start_tracing(false);
    } catch (const std::runtime_error& error) {
      release_cupti();
      last_notice_.clear();  // The reader needs this notice after every failed attempt.
      notify(Notice{code::kCannotResume, std::string("cannot resume: ") + error.what()});
    }
  }
  collect();
  for (uint64_t ticket : tickets) acknowledge(ticket);
}

void Capture::acknowledge(uint64_t ticket) {
  channel_.post_record([&](Frame&) { return DoneRecord{ticket, std::exchange(switching_, {}).count()}; });
}

// Moves everything that has been queued or counted into the channel.
void Capture::collect(bool all_communicators) {
  // This comes first, so that the definitions of its stacks are among those that are sent.
  Frame communicators;
  if (collector().collectives.is_in_use() && (all_communicators || Steady::now() >= next_communicator_check_)) {
    next_communicator_check_ = Steady::now() + kCommunicatorCheckInterval;
    collector().collectives.describe_communicators(communicators, all_communicators);
  }
  // The host queue is drained first and sent last, so that a range always arrives after all of its GPU work.
  std::deque<Frame> host, gpu;
  collector().queues.host.drain(host);
  collector().queues.gpu.drain(gpu);
  std::deque<Frame> graphs = collector().graph_contents.take_definitions();
  StackTable& stacks = collector().stacks;
  for (Frame& definitions : stacks.take_definitions()) channel_.post(std::move(definitions));
  for (Frame& definition : graphs) channel_.post(std::move(definition));

  if (is_tracing() && collector().identity.has_changed()) send_status();
  const bool periodic = Steady::now() >= next_periodic_check_;
  if (periodic) {
    next_periodic_check_ = Steady::now() + kPeriodicCheckInterval;
    notify(collector().other_tools.take_notice());
  }
  if (may_call_cupti()) collect_cupti_status(!gpu.empty(), periodic);
  channel_.post_drained(std::move(gpu));
  channel_.post_drained(std::move(host));
  if (communicators.bytes() != 0) channel_.post(std::move(communicators));
  if (stacks.needs_trimming()) channel_.post(stacks.trim(collector().graph_nodes.stacks()));
}

// Posts what does not go through the queues: the list of GPUs, CUPTI's count of drops, notices and pending work.
void Capture::collect_cupti_status(bool has_gpu_records, bool periodic) {
  Frame frame;
  // The driver is called only once CUDA is known to be initialized. The list of GPUs is sent before their work.
  if (!period_->cuda_initialized && (collector().resources.has_seen_context() || has_gpu_records)) {
    period_->cuda_initialized = collector().driver.describe_devices(frame);
    if (period_->cuda_initialized && is_tracing()) configure();
  }
  const int64_t since_ns = std::exchange(period_->collected_ns, now_ns()), until_ns = period_->collected_ns;
  if (uint64_t dropped = collector().activity.take_dropped()) {
    counts_->dropped_by_cupti += dropped;
    frame.add(LossRecord{frame.text("cupti"), since_ns, until_ns, dropped});
  }
  notify(collector().activity.take_notice());
  notify(collector().read_ahead.take_notice());
  notify(collector().cupti_clock.take_notice());
  if (periodic && settings_.wants("pending")) {
    describe_pending_calls(frame, until_ns - kPendingAfterNs);
    if (settings_.pending_work) describe_pending_work(frame, until_ns - kPendingAfterNs);
  }
  if (frame.bytes() != 0) channel_.post(std::move(frame));
}

void Capture::finish() {
  if (!stop_deadline_) stop_deadline_ = Steady::now() + kWorkTimeoutAtPause;
  check_for_takeover(Urgency::BeforeChange);
  if (is_tracing()) stop_tracing(*stop_deadline_);
  notify(collector().other_tools.take_notice());
  collector().ranges.report_open();
  collector().queues.gpu.close();
  collector().queues.host.close();
  collect();

  counts_->complete = 1;
  channel_.post_record([](Frame&) { return StoppedRecord{now_ns()}; });
  channel_.send_all(collector().process.is_exiting() ? kSendTimeoutAtExit : kSendTimeout);
}

void Capture::abandon() {
  release_cupti();
  for (Queue* queue : {&collector().queues.gpu, &collector().queues.host}) {
    queue->close();
    queue->discard();
  }
}

void Capture::report_failure(const char* message) {
  channel_.post_notice(code::kNotProfiling, message);
  channel_.send_all(kSendTimeoutAtExit);
}

void Capture::send_status(int64_t time_ns) {
  channel_.post_record([&](Frame& frame) { return collector().identity.describe(frame, time_ns, !is_tracing()); });
}

// Repeats of the previous notice are not sent, so that they cannot pile up while the reader is not reading.
void Capture::notify(const MaybeNotice& notice) {
  if (!notice || notice->message == std::exchange(last_notice_, notice->message)) return;
  channel_.post_notice(notice->code, notice->message);
}

}  // namespace streamprof
