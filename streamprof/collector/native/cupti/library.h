// Chooses and loads a copy of CUPTI. Its functions are looked up at run time, so one binary serves every version.
//
// This is compiled against NVIDIA's CUPTI and CUDA headers. The disclaimer and the U.S. Government End Users notice
// that they require follow.
//
// NOTWITHSTANDING ANY TERMS OR CONDITIONS TO THE CONTRARY IN THE LICENSE AGREEMENT, NVIDIA MAKES NO REPRESENTATION
// ABOUT THE SUITABILITY OF THESE LICENSED DELIVERABLES FOR ANY PURPOSE. IT IS PROVIDED "AS IS" WITHOUT EXPRESS OR
// IMPLIED WARRANTY OF ANY KIND. The whole text of both is in NOTICE, at the top of the project.
#pragma once

#include <cupti.h>

#include <optional>
#include <string>
#include <vector>

#include "common/notice.h"
#include "cupti/capabilities.h"

namespace streamprof {

#define CUPTI_FUNCTIONS(F)                                                                        \
  F(GetVersion) F(GetResultString) F(Subscribe) F(Unsubscribe) F(EnableCallback) F(EnableDomain)  \
  F(GetCallbackName) F(GetDeviceId) F(GetContextId) F(GetStreamIdEx) F(SetThreadIdType)           \
  F(ActivityRegisterCallbacks) F(ActivitySetAttribute) F(ActivityEnable) F(ActivityEnableAndDump) \
  F(ActivityDisable) F(ActivityFlushAll) F(ActivityGetNextRecord) F(ActivityGetNumDroppedRecords) \
  F(ActivityConfigureUnifiedMemoryCounter) F(EnableAllDomains) F(Finalize)

// Tracing works without these.
#define OPTIONAL_CUPTI_FUNCTIONS(F) \
  F(GetTimestamp) F(ActivityRegisterTimestampCallback) F(GetGraphNodeId) F(GetGraphExecId)

// One loaded copy of CUPTI.
struct Cupti {
#define POINTER(name) decltype(&cupti##name) name = nullptr;
  CUPTI_FUNCTIONS(POINTER)
  OPTIONAL_CUPTI_FUNCTIONS(POINTER)
#undef POINTER
  void* handle = nullptr;
  std::string path;
  uint32_t version = 0;

  bool can(Capability capability) const { return !why_unsupported(capability, version); }
};

// Counters need NVIDIA's metric libraries beside CUPTI, and we may not ship those with the bundled copy.
enum class Purpose { Tracing, Counters };

// Libraries are never unloaded, because unloading CUPTI is not safe.
class CuptiLibrary {
 public:
  // Loads libcupti, the first time, or throws an error that names the fix. `package_dirs` are the program's Python
  // package folders, where they are known. The first call returns a notice if the chosen copy has known faults.
  MaybeNotice load(const std::vector<std::string>& package_dirs, Purpose purpose);

  const Cupti& current() const { return current_; }

  // Returns the program's own copy if the bundled one was chosen in its place, and otherwise null.
  const Cupti* unused_programs_copy() const { return programs_copy_ ? &*programs_copy_ : nullptr; }

  // Switches to that copy for the rest of the process. The bundled copy must not be attached.
  // Returns a notice if the program's copy has known faults.
  MaybeNotice switch_to_programs_copy();

  // Whether the program, and so any profiler in it, uses a different copy from ours.
  bool is_private() const;

 private:
  Cupti choose(const std::vector<std::string>& package_dirs, Purpose purpose);
  MaybeNotice describe_faults(const std::string& advice) const;

  Cupti current_;
  std::optional<Cupti> programs_copy_;
};

// Returns the result's name and number.
std::string describe(CUptiResult result);

// Throws unless the result is success. `doing` completes "CUPTI failed to ...".
void check(CUptiResult result, const char* doing);

}  // namespace streamprof
