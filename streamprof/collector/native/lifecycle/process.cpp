#include "lifecycle/process.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <stdexcept>
#include <thread>
#include <utility>

#include "collector.h"
#include "lifecycle/capture.h"

namespace streamprof {
namespace {

// The longest that an exiting process waits for the capture to end, in case CUPTI itself hangs.
constexpr Millis kExitTimeout{10'000};
// How long the thread that receives SIGTERM is held in the handler.
constexpr timespec kSigtermHold{0, 400'000'000};
// After this, a timer sends SIGTERM again, even if the capture has not ended.
constexpr itimerspec kSigtermTimeout{{}, {2, 0}};

// The memory that queued ranges may use before CUDA starts. It is small because many processes never start CUDA.
constexpr size_t kQueueBytesBeforeCuda = 4 << 20;

// Blocks all signals on this thread. Threads that we or CUPTI create meanwhile inherit that mask, so the program's
// signals are never delivered to them.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

// The locks that are held across fork(), so that a child never inherits one locked. They are listed in lock order.
std::array<std::mutex*, 5> fork_locks() {
  Collector& all = collector();
  return {&all.collectives.mutex(), &all.ranges.mutex(), &all.buffers.mutex(), &all.threads.mutex(),
          &all.queues.host.mutex()};
}

void lock_before_fork() {
  for (auto* mutex : fork_locks()) mutex->lock();
}

void unlock_after_fork() {
  for (auto* mutex : fork_locks()) mutex->unlock();
}

void on_process_exit() { collector().process.end_capture_for_exit(); }

}  // namespace

void HostProcess::on_load() noexcept try {
  pthread_atfork(lock_before_fork, unlock_after_fork, [] { collector().process.on_fork_in_child(); });
  if (const std::string text = inherited_settings(); !text.empty()) {
    const Settings settings = Settings::parse(text);
    collector().clock_offset_ns = settings.clock_offset_ns;
    collector().ranges.enable(settings.wants("ranges") && !settings.paused);
    collector().queues.budget.limit = kQueueBytesBeforeCuda;
    collector().queues.host.open(nullptr);
  }
} catch (const std::exception&) {
  // Invalid settings are reported when tracing starts.
}

bool HostProcess::start_capture(int socket, std::string_view settings, bool inside_init) noexcept {
  try {
    auto capture = std::make_unique<Capture>(socket);
    try {
      start_thread(capture, settings, inside_init);
      return true;
    } catch (const std::exception& error) {
      capture->report_failure(error.what());
    }
  } catch (const std::bad_alloc&) {
  }
  return false;
}

void HostProcess::start_injected_capture() {
  // Other NVIDIA libraries also call InitializeInjection, in a process that is already being traced.
  if (injected_pid_.exchange(getpid()) == getpid()) return;
  const char* path = getenv("STREAMPROF_SOCKET");
  const int socket = path ? Channel::connect_to(path) : -1;
  if (socket >= 0) start_capture(socket, inherited_settings(), true);
}

// On success, the new thread owns the capture.
void HostProcess::start_thread(std::unique_ptr<Capture>& capture, std::string_view settings, bool inside_init) {
  if (forked_) {
    throw std::runtime_error(
        "this process was forked after profiling began, and CUPTI does not survive a fork. "
        "Start it with the spawn method instead.");
  }
  std::lock_guard lock(mutex_);
  if (capture_) {
    throw std::runtime_error(
        "streamprof is already profiling this process, by profile() or `streamprof run`. "
        "Subscribe to that profiler instead of starting another.");
  }
  SignalsBlocked blocked;
  ever_started_ = true;
  if (!std::exchange(exit_handler_registered_, true)) std::atexit(on_process_exit);
  capture->start(Settings::parse(settings), inside_init);
  try {
    std::thread(&HostProcess::thread_main, this, capture.get()).detach();
  } catch (...) {
    capture->abandon();
    throw;
  }
  open_socket_ = capture->socket();
  capture_ = capture.release();
}

void HostProcess::thread_main(Capture* capture) {
  pthread_setname_np(pthread_self(), "streamprof");
  try {
    collector().threads.current()->is_ours = true;
    capture->run();
  } catch (const std::exception&) {
    // This usually means out of memory. The reader sees the stream end without a Stopped record, and reports that.
    capture->abandon();
  }
  // The socket closes under the lock, so a reader that has seen it close can start the next capture at once.
  std::lock_guard lock(mutex_);
  open_socket_ = -1;
  if (got_sigterm_) kill(getpid(), SIGTERM);
  delete capture;
  capture_ = nullptr;
  capture_ended_.notify_all();
}

void HostProcess::run_before_cupti_at_exit() {
  if (!std::exchange(exit_handler_registered_after_cupti_, true)) std::atexit(on_process_exit);
}

void HostProcess::end_capture_for_exit() {
  if (forked_) return;
  std::unique_lock lock(mutex_);
  if (!capture_) return;
  exiting_ = true;
  capture_ended_.wait_for(lock, kExitTimeout, [this] { return !capture_; });
}

void HostProcess::end_capture_at_sigterm() {
  struct sigaction current {};
  if (sigaction(SIGTERM, nullptr, &current) != 0 || current.sa_handler != SIG_DFL) return;
  sigevent again{};
  again.sigev_notify = SIGEV_SIGNAL;
  again.sigev_signo = SIGTERM;
  if (timer_create(CLOCK_MONOTONIC, &again, &sigterm_timer_) != 0) return;
  struct sigaction ours {};
  ours.sa_handler = [](int) { collector().process.on_sigterm(); };
  ours.sa_flags = SA_RESETHAND | SA_NODEFER | SA_RESTART;
  sigaction(SIGTERM, &ours, nullptr);
}

// This runs in a signal handler. SA_RESETHAND has already restored SIGTERM's default action, and the collector's thread
// sends the signal again when it has finished.
void HostProcess::on_sigterm() {
  const int saved_errno = errno;
  got_sigterm_ = true;
  exiting_ = true;
  if (open_socket_ < 0) raise(SIGTERM);
  timer_settime(sigterm_timer_, 0, &kSigtermTimeout, nullptr);
  // The interrupted thread should do no more work. It may hold a lock that the collector needs, so the wait is limited.
  nanosleep(&kSigtermHold, nullptr);
  errno = saved_errno;
}

void HostProcess::on_fork_in_child() {
  unlock_after_fork();
  collector().own_stacks.forget_other_threads();
  forked_ = ever_started_.load();
  if (forked_) {
    // The queue counts its records in memory that is shared with the parent, so the child must not add any.
    collector().queues.host.close();
  } else {
    // The child may still start CUDA, and is then traced as a separate process.
    collector().threads.forget_other_threads();
    collector().queues.host.discard();
  }
  // If the child kept the socket open, the reader would not see the parent exit until the child did.
  if (int socket = open_socket_.exchange(-1); socket >= 0) close(socket);
}

}  // namespace streamprof
