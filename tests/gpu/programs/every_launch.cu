// Starts CUDA and waits for its input to end. Builds a graph, and then launches kernels in every way that CUDA has, and
// changes and replays graphs in between. It fails unless each kernel ran as often as it should. It ends with as many
// plain launches as its argument says, with copies and sets among them, and prints by how many bytes the heap grew for
// each.
#include <cuda_runtime.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "common.cuh"

__device__ unsigned total, turns;
__global__ void add(unsigned amount) { atomicAdd(&total, amount); }
__global__ void repeat(cudaGraphConditionalHandle again) { cudaGraphSetConditional(again, ++turns % 5 != 0); }
__global__ void launch_child() { add<<<1, 1>>>(1); }
__global__ void launch_graph(cudaGraphExec_t graph) { cudaGraphLaunch(graph, cudaStreamGraphFireAndForget); }

constexpr int kNodes = 300;
unsigned one = 1, two = 2;
cudaStream_t stream;

void expect(const char* what, unsigned wanted) {
  unsigned found, zero = 0;
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpyFromSymbol(&found, total, sizeof found));
  CHECK(cudaMemcpyToSymbol(total, &zero, sizeof zero));
  CHECK(cudaDeviceSynchronize());
  if (found == wanted) return;
  fprintf(stderr, "%s: %u, not %u\n", what, found, wanted);
  exit(3);
}

void plain(int count, cudaStream_t on = stream) {
  for (int i = 0; i < count; ++i) add<<<1, 1, 0, on>>>(1);
}

template <class Work>
cudaGraph_t captured(Work work) {
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

cudaGraphExec_t instantiated(cudaGraph_t graph, unsigned long long flags = 0) {
  cudaGraphExec_t executable;
  CHECK(cudaGraphInstantiate(&executable, graph, flags));
  return executable;
}

void replay(const char* what, cudaGraphExec_t executable, unsigned adds) {
  for (int i = 0; i < 3; ++i) {
    plain(100);
    CHECK(cudaGraphLaunch(executable, stream));
  }
  expect(what, 3 * (100 + adds));
}

void special() {
  void* arguments[] = {&one};
  CHECK(cudaLaunchCooperativeKernel((void*)add, 1, 1, arguments, 0, stream));
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                       {cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].val.clusterDim = {2, 1, 1};
  const cudaLaunchConfig_t config{2, 1, 0, stream, attributes, 2};
  CHECK(cudaLaunchKernelEx(&config, add, 1u));
}

// The driver does some of these with kernels of its own.
void copies(char* data) {
  CHECK(cudaMemsetAsync(data + 1, 1, 100'001, stream));
  CHECK(cudaMemset2DAsync(data, 512, 1, 99, 99, stream));
  CHECK(cudaMemcpyAsync(data + 800'000, data, 16'384, cudaMemcpyDeviceToDevice, stream));
  CHECK(cudaMemcpy2DAsync(data + 500'001, 512, data, 256, 99, 99, cudaMemcpyDeviceToDevice, stream));
}

void outside_graphs(char* data) {
  plain(1, nullptr);
  plain(1, cudaStreamPerThread);
  special();
  copies(data);
  launch_child<<<1, 1, 0, stream>>>();
  add<<<1, 4096, 0, stream>>>(1);
  if (cudaGetLastError() == cudaSuccess) exit(4);
  expect("single launches", 6);

  std::vector<std::thread> threads;
  for (int t = 0; t < 4; ++t) threads.emplace_back([] { plain(2000, cudaStreamPerThread); });
  for (auto& thread : threads) thread.join();
  expect("threads", 8000);
}

void changed_graphs(char* data) {
  cudaGraph_t graph = captured([] { plain(kNodes); }), clone, parent;
  cudaGraphExec_t executable;
  std::thread([&] { executable = instantiated(graph); }).join();
  CHECK(cudaGraphUpload(executable, stream));
  replay("built by a thread that has ended", executable, kNodes);

  cudaGraphNode_t node;
  size_t count = 1;
  void* arguments[] = {&two};
  const cudaKernelNodeParams doubled{(void*)add, 1, 1, 0, arguments};
  CHECK(cudaGraphGetNodes(graph, &node, &count));
  CHECK(cudaGraphExecKernelNodeSetParams(executable, node, &doubled));
  replay("a changed node", executable, kNodes + 1);
  CHECK(cudaGraphNodeSetEnabled(executable, node, 0));
  replay("a disabled node", executable, kNodes - 1);
  CHECK(cudaGraphNodeSetEnabled(executable, node, 1));

  cudaGraphExecUpdateResultInfo result;
  CHECK(cudaGraphClone(&clone, graph));
  CHECK(cudaGraphExecUpdate(executable, clone, &result));
  replay("an update", executable, kNodes);

  CHECK(cudaGraphCreate(&parent, 0));
  CHECK(cudaGraphAddChildGraphNode(&node, parent, nullptr, 0, clone));
  replay("a child graph", instantiated(parent), kNodes);
  replay("special nodes", instantiated(captured([&] { special(), copies(data); })), 3);

  CHECK(cudaGraphDestroy(graph));
  replay("a destroyed graph", executable, kNodes);
  CHECK(cudaGraphExecDestroy(executable));
}

void graphs_that_the_gpu_steers() {
  cudaGraph_t graph = while_graph(stream, [](cudaGraphConditionalHandle again) {
    plain(1);
    repeat<<<1, 1, 0, stream>>>(again);
  });
  replay("a WHILE node", instantiated(graph), 5);

  cudaGraphExec_t inner = instantiated(captured([] { plain(7); }), cudaGraphInstantiateFlagDeviceLaunch);
  CHECK(cudaGraphUpload(inner, stream));
  replay("a launch from the GPU", instantiated(captured([&] { launch_graph<<<1, 1, 0, stream>>>(inner); })), 7);
}

// Once a profiler has had time to take its records.
long heap_bytes() {
  usleep(50'000);
  return mallinfo2().uordblks;
}

// The median of several rounds, since pools and tables grow in steps.
long growth_per_launch(int launches, char* data) {
  std::vector<long> growth(9);
  const int each = launches / growth.size();
  for (long& bytes : growth) {
    const long before = heap_bytes();
    for (int i = 0; i < each; ++i) {
      plain(1);
      if (i % 4 == 0) copies(data);
    }
    expect("plain launches", each);
    bytes = (heap_bytes() - before) / each;
  }
  std::sort(growth.begin(), growth.end());
  return growth[growth.size() / 2];
}

int main(int, char** argv) {
  CHECK(cudaFree(nullptr));
  while (getchar() != EOF) continue;
  char* data;
  for (int round = 0; round < 2; ++round) {
    if (round) CHECK(cudaDeviceReset());
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cudaMalloc(&data, 1 << 20));
    cudaGraphExec_t first = instantiated(captured([] { plain(1); }));
    outside_graphs(data);
    changed_graphs(data);
    graphs_that_the_gpu_steers();
    replay("the first graph", first, 1);
  }
  printf("%ld\n", growth_per_launch(atoi(argv[1]), data));
}
