// What the CUDA programs share.
#pragma once

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>

#define CHECK(call)                                                              \
  if (cudaError_t error = (call)) {                                              \
    fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorName(error)); \
    exit(2);                                                                     \
  }

// A graph of one WHILE node. Its body is what `launch_body` launches on the stream, given the node's condition.
template <class Launch>
cudaGraph_t while_graph(cudaStream_t stream, Launch launch_body) {
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  loop.conditional.type = cudaGraphCondTypeWhile;
  loop.conditional.size = 1;
  CHECK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));

  cudaGraph_t body = loop.conditional.phGraph_out[0];
  CHECK(cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  launch_body(loop.conditional.handle);
  CHECK(cudaStreamEndCapture(stream, &body));
  return graph;
}
