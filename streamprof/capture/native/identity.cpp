#include "identity.h"

#include <errno.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <cstring>

#include "clock.h"
#include "cupti_api.h"

namespace streamprof {
namespace {

// The variables of one launcher.
struct Launcher {
  const char *rank, *local_rank, *world_size;
};

// Innermost first: torchrun runs under MPI or Slurm, and MPI under Slurm.
constexpr Launcher kLaunchers[] = {
    {"RANK", "LOCAL_RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_SIZE"},
    {"PMI_RANK", "MPI_LOCALRANKID", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS"},
};

int32_t number_in(const char* variable) {
  const char* text = getenv(variable);
  int32_t number = -1;
  if (!text) return -1;
  const char* end = text + std::strlen(text);
  return std::from_chars(text, end, number).ptr == end && number >= 0 ? number : -1;
}

// A program may have written its arguments over its name, to show in ps.
std::string_view command_name() {
  std::string_view name = program_invocation_name;
  name = name.substr(0, name.find(' '));
  return name.substr(name.rfind('/') + 1);
}

}  // namespace

Identity::Identity() {
  for (const Launcher& launcher : kLaunchers) {
    if ((rank_ = number_in(launcher.rank)) < 0) continue;
    local_rank_ = number_in(launcher.local_rank);
    world_size_ = number_in(launcher.world_size);
    break;
  }
}

StatusRecord Identity::describe(Frame& frame, bool paused) const {
  return {frame.text(command_name()), now_ns(), paused, getpid(), rank_, local_rank_, world_size_,
          frame.text(cupti().path),   cupti().version};
}

}  // namespace streamprof
