// Works out what NCCL is doing from its NVTX ranges and their payloads, and tells the CollectiveTracker.
#pragma once

#include <string>

#include "attribution/nvtx_payloads.h"

namespace streamprof::nccl {

inline bool is_domain(const std::string& name) { return name == "NCCL"; }

// Call these for every range of that domain.
void on_push(const std::string& function, const nvtx::Payloads& payloads) noexcept;
void on_pop(const nvtx::Payloads& payloads) noexcept;

}  // namespace streamprof::nccl
