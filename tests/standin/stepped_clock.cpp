// Preloaded, it lets a program set the system's time as that program alone sees it.
#include <dlfcn.h>
#include <time.h>

#include <atomic>
#include <cstdint>

static std::atomic<int64_t> seconds{0};
static thread_local int64_t seconds_in_thread = 0;

extern "C" void step_clock(int by_seconds) { seconds += by_seconds; }

// Stands for a step that is undone before any other thread has read the clock.
extern "C" void step_clock_in_thread(int by_seconds) { seconds_in_thread += by_seconds; }

extern "C" int clock_gettime(clockid_t clock, timespec* time) {
  static auto* real = reinterpret_cast<decltype(clock_gettime)*>(dlsym(RTLD_NEXT, "clock_gettime"));
  const int result = real(clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec += seconds + seconds_in_thread;
  return result;
}
