// The runtime and driver calls that CUPTI knows, and which of them do work.
#pragma once

#include <cupti.h>

#include <vector>

#include "frame.h"

namespace streamprof {

struct Call {
  Label name;  // Without version and per-thread-stream suffixes. Empty where CUPTI has no call with this id.
  Label domain;
  Label group;  // Empty for a call that does no work, such as a getter.
};

// A domain's calls by callback id. They are listed by asking CUPTI, so calls newer than our headers are there too.
std::vector<Call>& calls(CUpti_CallbackDomain domain);

}  // namespace streamprof
