// Implements gpu/vendor.hpp for CUDA and HIP, whose runtimes differ only in their names. The vendor's folder
// supplies api.hpp, which maps the names, and cards.cpp, which defines `vendor::open` and what cards.hpp asks
// for.

#include "driver/cards.hpp"
#include "driver/check.hpp"
#include "gpu/vendor.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail::gpu {
namespace {

thread_local int current_device = -1;

cudaStream_t native(const stream& on) { return static_cast<cudaStream_t>(on.handle); }
cudaEvent_t native(const vendor::handle& event) { return static_cast<cudaEvent_t>(event.get()); }

/// Clears an error that has been dealt with, so that no later call reports it.
void forget_error() { static_cast<void>(cudaGetLastError()); }

/// Throws `no_usable_card` if the runtime does not start.
int count_cards() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return count;
  forget_error();
  if (status == cudaErrorInsufficientDriver)
    fail<no_usable_card>("no driver for {} is installed, or it is too old; install the card's latest",
                         api::name);
  fail<no_usable_card>("{} finds no usable card ({}); check that {} lists one", api::name,
                       cudaGetErrorString(status), api::card_tool);
}

}  // namespace

void check(cudaError_t status, std::string_view job) {
  if (status == cudaSuccess) return;
  forget_error();
  if (status == cudaErrorMemoryAllocation) refuse_for_lack_of_vram(job);
  if (api::lacks_kernels(status))
    fail("this build has no kernels for the card; {}, {}", api::how_to_add_kernels, use_the_cpu());
  fail("{} could not {} ({}); check the card and its driver with {}, {}", api::name, job,
       cudaGetErrorString(status), api::card_tool, use_the_cpu());
}

cudaDeviceProp properties_of(int device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "describe the card");
  return properties;
}

std::vector<vendor::listed_card> vendor::list_cards() {
  prepare_driver();
  std::vector<listed_card> cards(count_cards());
  for (int device = 0; listed_card & card : cards) {
    const cudaDeviceProp properties = properties_of(device++);
    card = {properties.totalGlobalMem, properties.integrated != 0, problem_with(properties)};
  }
  return cards;
}

int selected_device() { return current_device; }

void vendor::select(int device) {
  if (device == current_device) return;
  check(cudaSetDevice(device), "start");
  current_device = device;
}

std::uint64_t vendor::free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "measure its memory");
  return free;
}

std::optional<card_budgets> vendor::budgets(const card& opened) { return budgets_of_card(opened.luid); }

memory vendor::allocate(std::size_t bytes) {
  void* address = nullptr;
  check(cudaMalloc(&address, bytes + device_alignment), "allocate " + format_bytes(bytes));
  return {static_cast<std::byte*>(address), cudaFree};
}

memory vendor::allocate_pinned(std::size_t bytes) {
  void* address = nullptr;
  const cudaError_t status = cudaHostAlloc(&address, bytes + device_alignment, api::pinned_flags);
  if (status == cudaErrorMemoryAllocation) {
    forget_error();
    refuse_to_pin(bytes);
  }
  check(status, "allocate pinned memory");
  return {static_cast<std::byte*>(address), cudaFreeHost};
}

memory vendor::pin(std::byte* pages, std::size_t bytes) {
  constexpr unsigned flags = cudaHostRegisterMapped | cudaHostRegisterPortable;
  if (cudaHostRegister(pages, bytes, flags) != cudaSuccess) {
    forget_error();
    return nullptr;
  }
  const memory registration(pages, cudaHostUnregister);
  void* address = nullptr;
  check(cudaHostGetDevicePointer(&address, pages, 0), "reach pinned memory");
  return {registration, static_cast<std::byte*>(address)};
}

vendor::handle vendor::create_stream() {
  cudaStream_t created = nullptr;
  check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "create a stream");
  return {created, cudaStreamDestroy};
}

void vendor::copy(const stream& on, void* to, const void* from, std::size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, native(on)), "copy");
}

void vendor::clear(const stream& on, void* to, std::size_t bytes) {
  check(cudaMemsetAsync(to, 0, bytes, native(on)), "clear memory");
}

/// Neither runtime has a flush call, but both submit a stream's queued work when its status is queried.
void vendor::flush(const stream& on) {
  if (const cudaError_t status = cudaStreamQuery(native(on)); status != cudaErrorNotReady)
    check(status, "start its work");
}

void vendor::drain(const stream& on) { check(cudaStreamSynchronize(native(on)), "finish its work"); }

vendor::handle vendor::create_event(bool timed) {
  cudaEvent_t created = nullptr;
  check(cudaEventCreateWithFlags(&created, timed ? cudaEventDefault : cudaEventDisableTiming),
        "create an event");
  return {created, cudaEventDestroy};
}

void vendor::signal(const stream& on, const handle& event) {
  check(cudaEventRecord(native(event), native(on)), "mark a stream");
}

bool vendor::happened(const handle& event) {
  const cudaError_t status = cudaEventQuery(native(event));
  if (status == cudaErrorNotReady) return false;
  check(status, "finish its work");
  return true;
}

void vendor::wait(const handle& event) { check(cudaEventSynchronize(native(event)), "finish its work"); }

void vendor::hold(const stream& on, const handle& event) {
  check(cudaStreamWaitEvent(native(on), native(event), 0), "hold a stream");
}

double vendor::seconds_between(const handle& earlier, const handle& later) {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, native(earlier), native(later)), "time its work");
  return milliseconds / 1e3;
}

vendor::handle vendor::capture(const stream& on, const std::function<void()>& work) {
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(native(on), cudaStreamCaptureModeRelaxed), "start a graph capture");
  try {
    work();
  } catch (...) {
    if (cudaStreamEndCapture(native(on), &graph) == cudaSuccess) static_cast<void>(cudaGraphDestroy(graph));
    forget_error();
    throw;
  }
  check(cudaStreamEndCapture(native(on), &graph), "end a graph capture");
  const handle description(graph, cudaGraphDestroy);

  cudaGraphExec_t runnable = nullptr;
  check(cudaGraphInstantiateWithFlags(&runnable, graph, 0), "instantiate a graph");
  handle result(runnable, cudaGraphExecDestroy);
  check(api::upload(runnable, native(on)), "upload a graph");
  return result;
}

void vendor::replay(const stream& on, const handle& graph) {
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph.get()), native(on)), "launch a graph");
}

}  // namespace strata::detail::gpu
