// Competes for PCIe's bandwidth to the card until it is ended, so that another program sees about half of the
// link's rate. It changes no setting of the card. First it prints the rate of the idle link, in GB/s.
//
//   crowd-link [KIB_A_COPY] &

#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr size_t probe_bytes = size_t{64} << 20;

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "crowd-link: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

struct link_buffers {
  void *host = nullptr, *device = nullptr;
  cudaStream_t stream{};

  explicit link_buffers(size_t bytes) {
    check(cudaMallocHost(&host, bytes));
    check(cudaMalloc(&device, bytes));
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  }

  void copy(size_t bytes) const {
    check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream));
  }
};

/// In bytes a second. It is the best of many copies, since an idle link takes a moment to speed up.
double idle_rate(const link_buffers& buffers) {
  double best = 0;
  for (int round = 0; round < 100; ++round) {
    const auto start = std::chrono::steady_clock::now();
    buffers.copy(probe_bytes);
    check(cudaStreamSynchronize(buffers.stream));
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(probe_bytes) / taken.count());
  }
  return best;
}

}  // namespace

int main(int count, char** arguments) {
  const int kib = count > 1 ? std::atoi(arguments[1]) : 1024;
  if (kib <= 0) {
    std::fprintf(stderr, "Usage: crowd-link [KIB_A_COPY]\n");
    return 2;
  }
  const size_t bytes = static_cast<size_t>(kib) << 10;
  const link_buffers buffers(std::max(bytes, probe_bytes));
  std::printf("%.1f\n", idle_rate(buffers) / 1e9);
  std::fflush(stdout);
  for (;;) buffers.copy(bytes);
}
