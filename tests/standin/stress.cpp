// Does everything that the collector sees, from many threads at once, for the sanitizers to watch.
//
// It makes the number of rounds that its argument gives, or with 0 goes on until its input ends. Then it exits with
// work still running.
#include <nvtx3/nvToolsExt.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include "tool.h"

extern "C" {
void standin_launch_graph(const char* name, int nodes, int64_t duration_ns);
void standin_begin_capture();
void* standin_end_capture();
void* standin_instantiate(void* graph);
void standin_replay(void* executable);
void standin_destroy_graph(void* graph);
void* standin_nccl_init(uint64_t id, int rank, int size, int device, bool blocking);
void* standin_nccl_split(void* parent, uint64_t id, int rank, int size, bool blocking);
void standin_nccl_destroy(void* comm);
void standin_nccl_call(const char* function, void* comm, size_t bytes, const char* peer_entry, int peer,
                       int64_t duration_ns, int kernels);
void standin_copy(int direction, int src, int dst, uint64_t bytes);
void standin_copy_peer(uint32_t src, uint32_t dst, uint64_t bytes);
void standin_set(uint32_t value, uint64_t bytes);
void standin_memory(bool allocate, uint64_t address, uint64_t bytes, uint64_t pool);
void standin_create_pool(uint64_t address);
void standin_cycle_resources();
void standin_unified(int kind, uint64_t value, uint32_t flags);
void standin_overhead();
void standin_unknown_record();
void standin_synchronize();
}

void all_reduce(void* comm) { standin_nccl_call("ncclAllReduce", comm, 8, nullptr, 0, 100, 1); }

void communicate(void* world, uint64_t id) {
  void* comm = standin_nccl_split(world, id, 0, 2, true);
  all_reduce(comm);
  standin_begin_capture();
  all_reduce(comm);
  void *graph = standin_end_capture(), *executable = standin_instantiate(graph);
  standin_replay(executable);
  for (void* made : {executable, graph}) standin_destroy_graph(made);
  standin_nccl_destroy(comm);
}

void round(uint32_t thread, int number) {
  nvtxRangePushA(("round " + std::to_string(number)).c_str());
  const nvtxRangeId_t request = nvtxRangeStartA("request");
  standin_launch("eager", 3, 100, 100 + thread);
  standin_launch("untimed", 1, -1, 100 + thread);
  standin_unknown_record();
  if (number == 0) cuGraphInstantiateWithFlags(nullptr, nullptr, 0);
  standin_launch_graph("node", 5, 10);
  standin_begin_capture();
  standin_launch("never replayed", 2, 100, 7);
  void* graph = standin_end_capture();
  for (void* made : {standin_instantiate(graph), graph}) standin_destroy_graph(made);
  standin_copy(1, 1, 3, 64);
  standin_copy_peer(0, 1, 64);
  standin_set(0, 64);
  for (bool allocate : {true, false}) standin_memory(allocate, (thread + 1) << 20, 64, number % 2);
  standin_create_pool(1);
  standin_unified(1, 4096, 1);
  standin_overhead();
  nvtxRangePop();
  nvtxMarkA("done");
  nvtxRangeEnd(request);
  if (number % 50 == 0) standin_cycle_resources(), standin_synchronize();
  usleep(200);
}

int main(int, char** argv) {
  const int rounds = atoi(argv[1]);
  nvtxRangePushA("never closed");
  cuInit(0);
  standin_set_next_correlation_id(UINT32_MAX - 1000);
  puts("started"), fflush(stdout);

  void* world = standin_nccl_init(1, 0, 2, 0, true);
  std::atomic<bool> stop{false};
  std::vector<std::thread> threads;
  for (uint32_t thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&, thread] {
      for (int number = 0; rounds ? number < rounds : !stop; ++number) {
        round(thread, number);
        if (number % 50 == 0) communicate(world, uint64_t{thread + 1} << 32 | number);
      }
    });
  }
  if (pid_t child = fork()) {
    waitpid(child, nullptr, 0);
  } else {
    nvtxMarkA("in the child");
    _exit(0);
  }
  while (!rounds && getchar() != EOF) continue;
  stop = true;
  for (auto& thread : threads) thread.join();
  standin_nccl_destroy(world);

  // Long enough to be reported as pending.
  standin_launch("long", 1, 800'000'000, 7);
  standin_synchronize();
  standin_launch("endless", 1, 1'000'000'000'000, 7);
}
