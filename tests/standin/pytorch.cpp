// What the collector asks of PyTorch: which profiler, if any, is on in this thread.
namespace torch::profiler::impl {

thread_local int active = 0;

int profilerType() { return active; }

extern "C" void standin_set_profiler(int type) { active = type; }

}  // namespace torch::profiler::impl
