#include "cupti/progress.h"

#include "collector.h"

namespace streamprof {

void Progress::add_checkpoint(uint64_t ticket) {
  // The buffer mark is read last, so that it covers every record from before the time and the launch position.
  const int64_t time_ns = now_ns();
  const uint64_t position = collector().api_calls.first_unreturned_launch();
  const uint64_t mark = collector().buffers.mark();
  if (!checkpoints_.empty() && checkpoints_.back().buffer_mark == mark && checkpoints_.back().ticket == 0) {
    checkpoints_.pop_back();
  }
  checkpoints_.push_back({mark, position, time_ns, ticket});
}

std::vector<uint64_t> Progress::advance() {
  std::vector<uint64_t> tickets;
  while (!checkpoints_.empty() && collector().buffers.all_returned(checkpoints_.front().buffer_mark)) {
    const Checkpoint& reached = checkpoints_.front();
    collector().launches.remove_before(reached.launch_position);
    collector().collectives.finish_before(reached.launch_position);
    collector().memory.send_before(reached.time_ns);
    collector().cupti_clock.note_delivered(delivered_until_ns_ = reached.time_ns);
    if (reached.ticket != 0) tickets.push_back(reached.ticket);
    checkpoints_.pop_front();
  }
  return tickets;
}

}  // namespace streamprof
