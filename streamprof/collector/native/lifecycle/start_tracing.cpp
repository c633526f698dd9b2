// How a capture turns tracing on, and changes what is traced.
#include <unistd.h>

#include <system_error>

#include "collector.h"
#include "lifecycle/capture.h"

namespace streamprof {

// If this throws, the caller must call `release_cupti` to undo the steps that succeeded.
void Capture::start_tracing(bool inside_init) {
  const MaybeNotice known_faults = collector().library.load(settings_.package_dirs, Purpose::Tracing);
  collector().calls.load(settings_);
  notify(subscription_.emplace().subscribe());
  collector().state.move_to(TracingState::Tracing);
  notify(known_faults);
  collector().cupti_clock.replace_if_possible();
  collector().resources.forget_live_contexts();
  collector().buffers.abandon_held();
  TracingPeriod& period = period_.emplace();

  Frame devices;
  period.cuda_initialized = !inside_init && collector().driver.describe_devices(devices);
  // Enable API callbacks after our own driver calls, so that those are not reported, and before activity records, so
  // that every kernel has its launch.
  if (!inside_init) notify(subscription_->configure(settings_));
  {
    std::optional<ClosedGate> gate;
    if (!cupti().can(Capability::SwitchWhileBusy) && !inside_init) gate.emplace(true).seal_when_idle();
    collector().activity.set_up_buffers(settings_);
    period.kinds.enable_gpu_work();
    notify(collector().whole_graphs.begin(settings_, inside_init));
  }

  send_status();
  if (period.cuda_initialized) channel_.post(std::move(devices));
  configure();
  if (period.cuda_initialized) collector().activity.request_existing_resources();
  collector().process.run_before_cupti_at_exit();
}

// Turns callbacks, ranges and the optional kinds of record on or off to match the settings.
void Capture::configure() {
  period_->has_seen_nccl = collector().collectives.is_in_use();
  notify(subscription_->configure(settings_));
  collector().collectives.set_tracing(settings_.wants("collectives") && subscription_->watches_launches());
  // Enable ranges after the callbacks, so that a new range cannot miss any of its launches.
  collector().ranges.enable(settings_.wants("ranges"));
  notify(period_->kinds.configure(settings_, period_->cuda_initialized));
  if (!settings_.wants("memory")) {
    collector().activity.flush();
    collector().memory.send_before(INT64_MAX);
    collector().memory.forget_allocations();
  }
  configure_host_sampler();
}

void Capture::configure_host_sampler() {
  const PythonBuild* python = collector().own_stacks.python();
  if (!settings_.wants("host_samples") || !python) return host_sampler_.reset();
  if (host_sampler_ || cannot_sample_host_) return;
  std::string problem = "the ids of threads cannot be found with this C library";
  if (const int error = CopiedMemory::refusal(getpid(), python->runtime)) {
    problem = "the system refuses process_vm_readv (" + std::generic_category().message(error) +
              "). Allow that call in the container's seccomp profile";
  } else if (const auto facilities = find_thread_facilities()) {
    try {
      host_sampler_.emplace(*python, *facilities, settings_.host_sample_interval, injected_);
      return;
    } catch (const std::system_error&) {
      problem = "no thread could be created for it";
    }
  }
  cannot_sample_host_ = true;
  notify(Notice{code::kNoHostSamples, "Python threads are not sampled, so idle time has no lines: " + problem + "."});
}

}  // namespace streamprof
