// A library that uses the real NVTX, in each of its forms. `work` launches one kernel of the given name.
#include <nvtx3/nvToolsExt.h>

#include <thread>

extern "C" {

int push(const char* name) { return nvtxRangePushA(name); }

int pop() { return nvtxRangePop(); }

void every_form(void (*work)(const char*)) {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("physics");
  nvtxEventAttributes_t registered{};
  registered.version = NVTX_VERSION;
  registered.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  registered.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  registered.message.registered = nvtxDomainRegisterStringA(domain, "solve");

  nvtxRangePushW(L"wide \u00e9\u4e16\U0001F600");
  nvtxDomainRangePushEx(domain, &registered);
  nvtxMarkA("here");
  work("in both");
  // Each domain has a stack of its own.
  nvtxRangePop();
  work("in solve");
  nvtxDomainRangePop(domain);

  nvtxRangeId_t id = nvtxRangeStartA("request");
  work("in request");
  std::thread([id] { nvtxRangeEnd(id); }).join();
  work("in none");
}

}  // extern "C"
