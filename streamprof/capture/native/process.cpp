#include "process.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <thread>

#include "buffers.h"
#include "capture.h"

namespace streamprof {
namespace {

// A limit on the whole farewell, in case CUPTI itself hangs.
constexpr Millis kExitLimit{10'000};

// Never destroyed: CUPTI and the thread may both outlive static destructors.
struct State {
  std::mutex mutex;
  std::condition_variable ended;
  Capture* capture = nullptr;
};

State& state() {
  static auto* instance = new State;
  return *instance;
}

std::atomic<bool> forked{false};
std::atomic<int> open_socket{-1};

// Threads made in this scope, ours and CUPTI's, inherit a full mask, so the program's signals never land on them.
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

void on_process_exit() {
  if (forked) return;
  std::unique_lock lock(state().mutex);
  if (!state().capture) return;
  state().capture->notify_exit();
  state().ended.wait_for(lock, kExitLimit, [] { return !state().capture; });
}

void in_forked_child() {
  buffers().mutex().unlock();
  forked = true;
  // Or the reader would not see the parent's end until this child's.
  if (int socket = open_socket.exchange(-1); socket >= 0) close(socket);
}

void install_hooks() {
  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork([] { buffers().mutex().lock(); }, [] { buffers().mutex().unlock(); }, in_forked_child);
    std::atexit(on_process_exit);
  });
}

void thread_main(Capture* capture) {
  pthread_setname_np(pthread_self(), "streamprof");
  try {
    capture->run();
  } catch (const std::exception&) {
    // Out of memory. The reader sees the stream end with no farewell, and says so.
    capture->abandon();
  }
  // The socket closes under the lock, so a reader that has seen it close can start the next capture at once.
  std::lock_guard lock(state().mutex);
  open_socket = -1;
  delete capture;
  state().capture = nullptr;
  state().ended.notify_all();
}

void start(std::unique_ptr<Capture>& capture, std::string_view settings) {
  if (forked) {
    throw std::runtime_error(
        "this process was forked after profiling began, and CUPTI does not survive a fork. "
        "Start it with the spawn method instead.");
  }
  std::lock_guard lock(state().mutex);
  if (state().capture) {
    throw std::runtime_error(
        "streamprof is already profiling this process, by profile() or `streamprof run`. "
        "Subscribe to that profiler instead of starting another.");
  }
  SignalsBlocked blocked;
  capture->start(Settings::parse(settings));
  try {
    // After CUPTI has loaded, so that at exit we run before it tears itself down.
    install_hooks();
    std::thread(thread_main, capture.get()).detach();
  } catch (...) {
    capture->abandon();
    throw;
  }
  open_socket = capture->socket();
  state().capture = capture.release();
}

}  // namespace

bool start_capture(int socket, std::string_view settings) noexcept {
  try {
    auto capture = std::make_unique<Capture>(socket);
    try {
      start(capture, settings);
      return true;
    } catch (const std::exception& error) {
      capture->report_failure(error.what());
    }
  } catch (const std::bad_alloc&) {
  }
  return false;
}

bool is_forked_child() noexcept { return forked.load(std::memory_order_relaxed); }

}  // namespace streamprof
