// Streams, events and graphs, as a program that links to the stand-in sees them.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <array>
#include <string>

namespace ulpgate::sim {
namespace {

class RuntimeStreams : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(cudaStreamCreate(&stream), cudaSuccess);
    ASSERT_EQ(cudaEventCreate(&event), cudaSuccess);
    ASSERT_EQ(cudaMallocManaged(&memory, 4096), cudaSuccess);
  }

  void begin_capture() const {
    ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
  }

  cudaStream_t stream = nullptr;
  cudaEvent_t event = nullptr;
  cudaGraph_t graph = nullptr;
  void* memory = nullptr;
};

template <char Letter>
void append(void* text) {
  static_cast<std::string*>(text)->push_back(Letter);
}

TEST_F(RuntimeStreams, KeepTheirFlagsAndNoticeBadHandles) {
  unsigned flags = 0;
  int priority = 0;
  ASSERT_EQ(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -100), cudaSuccess);
  cudaStreamGetFlags(stream, &flags);
  cudaStreamGetPriority(stream, &priority);
  EXPECT_EQ(flags, unsigned{cudaStreamNonBlocking});
  EXPECT_EQ(priority, -5);
  EXPECT_EQ(cudaStreamQuery(stream), cudaSuccess);
  EXPECT_EQ(cudaStreamDestroy(stream), cudaSuccess);
  EXPECT_EQ(cudaMemsetAsync(memory, 0, 4, stream), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(cudaStreamDestroy(nullptr), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(cudaStreamSynchronize(reinterpret_cast<cudaStream_t>(event)),
            cudaErrorInvalidResourceHandle);
  EXPECT_EQ(cudaStreamCreateWithFlags(&stream, 2), cudaErrorInvalidValue);
}

TEST_F(RuntimeStreams, EventsMeasureWorkAndNeedRecording) {
  cudaEvent_t stop = nullptr;
  float milliseconds = 0;
  ASSERT_EQ(cudaEventCreate(&stop), cudaSuccess);
  EXPECT_EQ(cudaEventQuery(stop), cudaSuccess);
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, event, stop), cudaErrorInvalidResourceHandle);
  const auto time_of_fill = [&](std::size_t bytes) {
    cudaEventRecord(event, stream);
    cudaMemsetAsync(memory, 0, bytes, stream);
    cudaEventRecord(stop, stream);
    EXPECT_EQ(cudaEventElapsedTime(&milliseconds, event, stop), cudaSuccess);
    return milliseconds;
  };
  EXPECT_GT(time_of_fill(0), 0);
  EXPECT_GT(time_of_fill(4096), time_of_fill(16));
  EXPECT_EQ(time_of_fill(16), time_of_fill(16));
  ASSERT_EQ(cudaEventCreateWithFlags(&stop, cudaEventDisableTiming), cudaSuccess);
  cudaEventRecord(stop, stream);
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, event, stop), cudaErrorInvalidResourceHandle);
}

TEST_F(RuntimeStreams, HostFunctionsRunAndMayNotCallCuda) {
  cudaError_t status = cudaSuccess;
  const auto synchronise = [](cudaStream_t own, cudaError_t /*earlier*/, void* result) {
    *static_cast<cudaError_t*>(result) = cudaStreamSynchronize(own);
  };
  EXPECT_EQ(cudaStreamAddCallback(stream, synchronise, &status, 0), cudaSuccess);
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  EXPECT_EQ(status, cudaErrorNotPermitted);
}

TEST_F(RuntimeStreams, AGraphRunsItsNodesAfterThoseThatTheyWaitFor) {
  std::string order;
  const cudaHostNodeParams a{append<'a'>, &order};
  const cudaHostNodeParams b{append<'b'>, &order};
  const cudaMemsetParams fill{memory, 0, 0x6463, 2, 2, 1};
  cudaGraphNode_t first = nullptr;
  cudaGraphNode_t second = nullptr;
  ASSERT_EQ(cudaGraphCreate(&graph, 0), cudaSuccess);
  cudaGraphAddMemsetNode(&first, graph, nullptr, 0, &fill);
  cudaGraphAddHostNode(&second, graph, &first, 1, &b);
  cudaGraphAddHostNode(&first, graph, nullptr, 0, &a);
  const auto make_wait = [&](cudaGraphNode_t later, cudaGraphNode_t earlier) {
#if CUDART_VERSION >= 13000
    EXPECT_EQ(cudaGraphAddDependencies(graph, &earlier, &later, nullptr, 1), cudaSuccess);
#else
    EXPECT_EQ(cudaGraphAddDependencies(graph, &earlier, &later, 1), cudaSuccess);
#endif
  };
  make_wait(second, first);
  cudaGraph_t clone = nullptr;
  cudaGraphExec_t executable = nullptr;
  ASSERT_EQ(cudaGraphClone(&clone, graph), cudaSuccess);
  ASSERT_EQ(cudaGraphInstantiate(&executable, clone), cudaSuccess);
  EXPECT_EQ(cudaGraphDestroy(clone), cudaSuccess);
  EXPECT_EQ(cudaGraphLaunch(executable, stream), cudaSuccess);
  EXPECT_EQ(order + static_cast<char*>(memory), "abcdcd");
  make_wait(first, second);
  EXPECT_EQ(cudaGraphInstantiate(&executable, graph), cudaErrorInvalidValue);
}

TEST_F(RuntimeStreams, ACaptureFailsWhereAGpusWould) {
  EXPECT_EQ(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal),
            cudaErrorStreamCaptureUnsupported);
  begin_capture();
  EXPECT_EQ(cudaMemset(memory, 0, 4), cudaErrorStreamCaptureImplicit);
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);

  begin_capture();
  void* more = nullptr;
  EXPECT_EQ(cudaMalloc(&more, 4), cudaErrorStreamCaptureUnsupported);
  EXPECT_EQ(cudaMemsetAsync(memory, 0, 4, stream), cudaErrorStreamCaptureInvalidated);
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);

  begin_capture();
  cudaEventRecord(event, stream);
  cudaStreamWaitEvent(cudaStreamPerThread, event);
  EXPECT_EQ(cudaMemsetAsync(memory, 1, 4, cudaStreamPerThread), cudaSuccess);
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureUnjoined);
  EXPECT_EQ(graph, nullptr);
  EXPECT_EQ(*static_cast<char*>(memory), 0);
}

}  // namespace
}  // namespace ulpgate::sim
