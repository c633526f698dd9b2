// Small programs whose every launch is known. The first argument chooses one.
#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "common.cuh"

namespace demo {
template <class T, int N>
__global__ void scale(T* data) {
  __shared__ T tile[N];
  extern __shared__ char extra[];
  tile[threadIdx.x % N] = data[threadIdx.x];
  extra[threadIdx.x] = 1;
  __syncthreads();
  data[threadIdx.x] = tile[(threadIdx.x + 1) % N] * extra[0];
}
}  // namespace demo

__global__ void by_ex() {}
__global__ void by_cooperative() {}
__global__ void on_thread_stream() {}
__global__ void in_graph() {}
__global__ void tick() {}
__global__ void boom() { assert(threadIdx.x == 99); }

__global__ void spin(long long nanoseconds) {
  long long start, now;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
  } while (now - start < nanoseconds);
}

__device__ unsigned turns;
__global__ void repeat(cudaGraphConditionalHandle again) { cudaGraphSetConditional(again, ++turns % 50 != 0); }

cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

void launches() {
  float *data, *other, *pinned;
  std::vector<float> pageable(1024);
  CHECK(cudaMalloc(&data, 4096));
  CHECK(cudaMalloc(&other, 4096));
  CHECK(cudaMallocHost(&pinned, 4096));
  CHECK(cudaMemset(data, 7, 4096));
  CHECK(cudaMemcpy(data, pageable.data(), 1000, cudaMemcpyHostToDevice));
  CHECK(cudaMemcpy(other, data, 2000, cudaMemcpyDeviceToDevice));
  CHECK(cudaMemcpy(pinned, other, 3000, cudaMemcpyDeviceToHost));

  for (int i = 0; i < 100; ++i) demo::scale<float, 64><<<dim3(2, 3, 4), dim3(32, 2, 1), 512>>>(data);
  cudaLaunchConfig_t config{};
  config.gridDim = config.blockDim = 1;
  for (int i = 0; i < 20; ++i) CHECK(cudaLaunchKernelEx(&config, by_ex));
  for (int i = 0; i < 10; ++i) CHECK(cudaLaunchCooperativeKernel((void*)by_cooperative, 1, 1, nullptr));
  for (int i = 0; i < 5; ++i) on_thread_stream<<<1, 1, 0, cudaStreamPerThread>>>();

  cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < 7; ++i) in_graph<<<1, 1, 0, stream>>>();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph));
  for (int i = 0; i < 3; ++i) CHECK(cudaGraphLaunch(executable, stream));
  CHECK(cudaDeviceSynchronize());

  cudaFuncAttributes attributes;
  CHECK(cudaFuncGetAttributes(&attributes, demo::scale<float, 64>));
  printf("registers %d\n", attributes.numRegs);
  void* too_much;
  printf("result %d\n", cudaMalloc(&too_much, size_t{1} << 50));
}

void threads() {
  std::vector<std::thread> all;
  for (int t = 0; t < 8; ++t) {
    all.emplace_back([] {
      cudaStream_t stream = new_stream();
      for (int i = 0; i < 5000; ++i) tick<<<1, 1, 0, stream>>>();
      CHECK(cudaStreamSynchronize(stream));
    });
  }
  for (auto& thread : all) thread.join();
}

void long_beside_short() {
  cudaStream_t slow = new_stream(), quick = new_stream();
  // Loading a kernel waits for the device, so both are loaded first.
  tick<<<1, 1, 0, quick>>>();
  spin<<<1, 1, 0, slow>>>(3'000'000'000);
  for (int i = 1; i < 1000; ++i) {
    tick<<<1, 1, 0, quick>>>();
    usleep(1000);
  }
  CHECK(cudaDeviceSynchronize());
}

// Three threads each queue 40 rounds of every sort of work, direct and in a graph, far ahead of the GPU.
void deep_queues() {
  std::vector<std::thread> all;
  for (int t = 0; t < 3; ++t) {
    all.emplace_back([] {
      cudaStream_t stream = new_stream();
      char *data, *pinned;
      CHECK(cudaMalloc(&data, 1 << 20));
      CHECK(cudaMallocHost(&pinned, 1 << 20));
      auto submit = [&] {
        CHECK(cudaMemsetAsync(data, 1, 1 << 20, stream));
        spin<<<1, 1, 0, stream>>>(7'000'000);
        CHECK(cudaMemcpyAsync(pinned, data, 1 << 20, cudaMemcpyDeviceToHost, stream));
        for (int i = 0; i < 4; ++i) tick<<<1, 1, 0, stream>>>();
      };
      cudaGraph_t graph;
      cudaGraphExec_t executable;
      CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
      submit();
      CHECK(cudaStreamEndCapture(stream, &graph));
      CHECK(cudaGraphInstantiate(&executable, graph));
      for (int round = 0; round < 40; ++round) {
        submit();
        CHECK(cudaGraphLaunch(executable, stream));
      }
      CHECK(cudaStreamSynchronize(stream));
    });
  }
  for (auto& thread : all) thread.join();
}

// Each launch finds the GPU idle, so a flush that meets one finds all the rest of its buffer finished.
void one_at_a_time() {
  int *data, value;
  CHECK(cudaMalloc(&data, sizeof value));
  for (int i = 0; i < 50'000; ++i) {
    tick<<<1, 1>>>();
    CHECK(cudaMemcpy(&value, data, sizeof value, cudaMemcpyDeviceToHost));
  }
}

void reset_and_fork() {
  for (int round = 0; round < 2; ++round) {
    for (int i = 0; i < 10; ++i) tick<<<1, 1>>>();
    CHECK(cudaDeviceSynchronize());
    if (fork() == 0) exit(0);
    int status;
    wait(&status);
    if (status != 0) exit(3);
    CHECK(cudaDeviceReset());
  }
}

// Returns from main with work queued.
void hasty_exit() {
  for (int i = 0; i < 10; ++i) spin<<<1, 1>>>(1'000'000);
}

void resources() {
  CHECK(cudaFree(nullptr));
  nvtxRangePushA("ours");
  void *a, *b, *pooled;
  CHECK(cudaMalloc(&a, 1 << 20));
  CHECK(cudaMalloc(&b, 3 << 20));
  CHECK(cudaFree(a));
  cudaStream_t streams[] = {new_stream(), new_stream(), new_stream()};
  CHECK(cudaMallocAsync(&pooled, 5 << 20, streams[0]));
  CHECK(cudaFreeAsync(pooled, streams[0]));
  CHECK(cudaStreamSynchronize(streams[0]));

  cudaEvent_t event;
  CHECK(cudaEventCreate(&event));
  spin<<<1, 1, 0, streams[1]>>>(20'000'000);
  CHECK(cudaEventRecord(event, streams[1]));
  CHECK(cudaStreamWaitEvent(streams[2], event));
  CHECK(cudaEventSynchronize(event));
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaStreamDestroy(streams[0]));
  CHECK(cudaStreamDestroy(streams[1]));
  nvtxRangePop();
  CHECK(cudaDeviceReset());
}

void annotated() {
  nvtxRangePushA("before CUDA");
  nvtxDomainHandle_t domain = nvtxDomainCreateA("physics");
  nvtxEventAttributes_t registered{};
  registered.version = NVTX_VERSION;
  registered.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  registered.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  registered.message.registered = nvtxDomainRegisterStringA(domain, "solve");
  nvtxDomainRangePushEx(domain, &registered);
  for (int i = 0; i < 3; ++i) spin<<<1, 1>>>(10'000'000);
  nvtxDomainRangePop(domain);
  nvtxMarkA("halfway");
  nvtxRangeId_t id = nvtxRangeStartA("request");
  for (int i = 0; i < 5; ++i) tick<<<1, 1>>>();
  nvtxRangeEnd(id);
  nvtxRangePop();
  CHECK(cudaDeviceSynchronize());
}

// The second argument is how long, in milliseconds.
long long blocked_ns;
void blocked() {
  tick<<<1, 1>>>();
  spin<<<1, 1>>>(blocked_ns);
  tick<<<1, 1>>>();
  CHECK(cudaDeviceSynchronize());
}

// Launches 20 times a graph that goes 50 times round a WHILE node.
void looping() {
  cudaStream_t stream = new_stream();
  cudaGraph_t graph = while_graph(stream, [&](cudaGraphConditionalHandle again) {
    spin<<<1, 1, 0, stream>>>(500'000);
    repeat<<<1, 1, 0, stream>>>(again);
  });
  cudaGraphExec_t executable;
  CHECK(cudaGraphInstantiate(&executable, graph));
  for (int i = 0; i < 20; ++i) CHECK(cudaGraphLaunch(executable, stream));
  CHECK(cudaDeviceSynchronize());
}

void asserts() {
  tick<<<1, 1>>>();
  boom<<<1, 1>>>();
  cudaDeviceSynchronize();
  getchar();
}

int main(int argc, char** argv) {
  if (argc > 2) blocked_ns = atoll(argv[2]) * 1'000'000;
  const std::map<std::string, void (*)()> scenarios = {
      {"launches", launches},
      {"threads", threads},
      {"long_beside_short", long_beside_short},
      {"deep_queues", deep_queues},
      {"one_at_a_time", one_at_a_time},
      {"reset_and_fork", reset_and_fork},
      {"hasty_exit", hasty_exit},
      {"resources", resources},
      {"annotated", annotated},
      {"blocked", blocked},
      {"looping", looping},
      {"asserts", asserts},
  };
  scenarios.at(argv[1])();
}
