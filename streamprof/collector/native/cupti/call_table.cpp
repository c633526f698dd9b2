#include "cupti/call_table.h"

#include <fnmatch.h>

#include <cctype>

#include "collector.h"

namespace streamprof {
namespace {

constexpr CUpti_CallbackId kIdLimit = 2048;

// "cudaLaunchKernel_ptsz_v7000" and "__cudaLaunchKernel_v13000" are both cudaLaunchKernel.
std::string plain_name(std::string name) {
  name.erase(0, name.find_first_not_of('_'));
  return name.substr(0, name.find('_'));
}

bool matches(const char* pattern, const std::string& name) { return fnmatch(pattern, name.c_str(), 0) == 0; }

std::string group_of(const std::string& name, const Settings& settings) {
  const char* verb = name.c_str();
  while (std::islower(static_cast<unsigned char>(*verb))) ++verb;
  for (const auto& [pattern, group] : settings.group_rules) {
    if (matches(pattern.c_str(), verb)) return group;
  }
  return "";
}

GraphRole graph_role_of(const std::string& name) {
  if (matches("cu*GraphInstantiate*", name)) return GraphRole::Instantiate;
  if (name == "cudaGraphLaunch" || name == "cuGraphLaunch") return GraphRole::Launch;
  if (matches("cu*GraphExecUpdate", name)) return GraphRole::Update;
  return matches("cu*GraphExecDestroy", name) ? GraphRole::Destroy : GraphRole::None;
}

std::deque<Call> list_calls(CUpti_CallbackDomain domain, const char* domain_name, const Settings& settings) {
  std::deque<Call> table;
  for (CUpti_CallbackId id = 1; id < kIdLimit; ++id) {
    const char* raw = nullptr;
    if (cupti().GetCallbackName(domain, id, &raw) != CUPTI_SUCCESS || !raw) continue;
    std::string name = plain_name(raw);
    if (name.compare(0, 2, "cu") != 0) continue;
    while (table.size() <= id) table.emplace_back();
    Call& call = table.back();
    call.name.text = name;
    call.domain.text = domain_name;
    const std::string& group = call.group.text = group_of(name, settings);
    call.submits = group == "launch" || group == "copy" || group == "set";
    call.names_kernel = matches("cu*Launch*Kernel*", name) && !matches("*MultiDevice", name);
    call.is_of_graph = matches("cu*Graph[A-Z]*", name);
    if (group == "copy" || matches("*AddMemcpyNode", name)) call.node_name = "Memcpy";
    if (group == "set" || matches("*AddMemsetNode", name)) call.node_name = "Memset";
    if (call.names_kernel || matches("*AddKernelNode", name)) call.node_name = kUnnamedKernel;
    call.graph_role = graph_role_of(name);
    call.may_add_node = call.is_of_graph ? matches("*GraphAdd*Node", name) : call.submits;
    if (group == "allocate" || group == "free") call.recorded_under = "memory";
    if (group == "synchronize" || matches("*StreamWaitEvent", name)) call.recorded_under = "sync";
    call.has_result = !matches("cudaGetError*", name) && name != "cudaCreateChannelDesc" &&
                      !(raw[0] == '_' && group.empty());
  }
  return table;
}

}  // namespace

void CallTable::load(const Settings& settings) {
  if (runtime_.empty()) runtime_ = list_calls(CUPTI_CB_DOMAIN_RUNTIME_API, "runtime", settings);
  if (driver_.empty()) driver_ = list_calls(CUPTI_CB_DOMAIN_DRIVER_API, "driver", settings);
}

}  // namespace streamprof
