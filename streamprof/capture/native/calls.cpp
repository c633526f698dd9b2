#include "calls.h"

#include <fnmatch.h>

#include <cctype>

#include "cupti_api.h"

namespace streamprof {
namespace {

constexpr CUpti_CallbackId kIdLimit = 2048;

struct Rule {
  const char* group;
  const char* pattern;  // For the name after "cuda" or "cu".
};

// The first match decides. Getters and polls are left out: frameworks make several for every launch, and timing them
// would double the cost of tracing.
constexpr Rule kRules[] = {
    {"", "*Get*"},
    {"", "*Query"},
    {"", "*IsCapturing"},
    {"", "EventElapsedTime"},
    {"launch", "Launch*"},
    {"launch", "GraphLaunch"},
    {"graph", "Graph[A-Z]*"},
    {"graph", "Stream*[Cc]apture*"},
    {"copy", "Memcpy*"},
    {"copy", "MemPrefetch*"},
    {"set", "Memset*"},
    {"allocate", "Malloc*"},
    {"allocate", "MemAlloc*"},
    {"allocate", "*HostAlloc"},
    {"allocate", "*HostRegister"},
    {"allocate", "MemCreate"},
    {"allocate", "MemMap"},
    {"allocate", "*Array*Create"},
    {"free", "Free*"},
    {"free", "MemFree*"},
    {"free", "*HostUnregister"},
    {"free", "MemRelease"},
    {"free", "MemUnmap"},
    {"free", "*ArrayDestroy"},
    {"synchronize", "*Synchronize"},
    {"stream", "Stream*"},
    {"event", "Event*"},
};

// "cudaLaunchKernel_ptsz_v7000" and "__cudaLaunchKernel_v13000" are both cudaLaunchKernel.
std::string plain_name(std::string name) {
  name.erase(0, name.find_first_not_of('_'));
  return name.substr(0, name.find('_'));
}

bool matches(const char* pattern, const std::string& name) { return fnmatch(pattern, name.c_str(), 0) == 0; }

const char* group_of(const std::string& name) {
  const char* verb = name.c_str();
  while (std::islower(static_cast<unsigned char>(*verb))) ++verb;
  for (const auto& rule : kRules) {
    if (matches(rule.pattern, verb)) return rule.group;
  }
  return "";
}

std::deque<Call>* list_calls(CUpti_CallbackDomain domain, const char* domain_name) {
  auto* table = new std::deque<Call>;
  for (CUpti_CallbackId id = 1; id < kIdLimit; ++id) {
    const char* raw = nullptr;
    if (cupti().GetCallbackName(domain, id, &raw) != CUPTI_SUCCESS || !raw) continue;
    std::string name = plain_name(raw);
    if (name.compare(0, 2, "cu") != 0) continue;
    while (table->size() <= id) table->emplace_back();
    Call& call = table->back();
    call.name.text = name;
    call.domain.text = domain_name;
    const std::string& group = call.group.text = group_of(name);
    call.submits = group == "launch" || group == "copy" || group == "set";
    call.names_kernel = matches("cu*Launch*Kernel*", name) && !matches("*MultiDevice", name);
    call.has_result = !matches("cudaGetError*", name) && name != "cudaCreateChannelDesc" &&
                      !(raw[0] == '_' && group.empty());
  }
  return table;
}

}  // namespace

std::deque<Call>& calls(CUpti_CallbackDomain domain) {
  static auto* runtime = list_calls(CUPTI_CB_DOMAIN_RUNTIME_API, "runtime");
  static auto* driver = list_calls(CUPTI_CB_DOMAIN_DRIVER_API, "driver");
  return domain == CUPTI_CB_DOMAIN_RUNTIME_API ? *runtime : *driver;
}

}  // namespace streamprof
