#include "scheduler.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "driver.hpp"
#include "shared_limit.hpp"
#include "strata/core/fail.hpp"

/// Switches fibres: pushes the System V ABI's callee-saved registers, stores the stack pointer in `save`, and
/// resumes the stack `resume`.
extern "C" void strata_switch_stack(void** save, void* resume);
asm(R"(
  .pushsection .text
  .type strata_switch_stack, @function
strata_switch_stack:
  .irp register, rbp, rbx, r12, r13, r14, r15
  pushq %\register
  .endr
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  popq %\register
  .endr
  ret
  .popsection
)");

/// The address range of all `__shared__` variables, which shared_memory.ld defines.
extern "C" [[gnu::weak]] std::byte strata_static_shared_begin[], strata_static_shared_end[];

namespace strata::detail::gpu::emulator {
namespace {

constexpr int lanes = 32;
constexpr int max_threads = 1024;
constexpr int saved_registers = 6;
constexpr std::size_t copy_bytes = 16;
constexpr std::size_t guard_bytes = 1024;
/// Not a power of two, so that the stacks' tops fall into different cache sets.
constexpr std::size_t stack_bytes = (128 << 10) + 448;

struct pending_copy {
  void* to;
  const void* from;
  int batch;
};

struct fibre {
  void* stack_pointer;
  dim3 index;
  bool returned;
  int batches;
  std::vector<pending_copy> copies;
};

struct warp {
  void* operands[lanes];
  collective work;
  int live;
  int waiting;
};

struct block_state {
  alignas(128) std::byte shared[geforce_shared_bytes + guard_bytes];
  fibre fibres[max_threads];
  warp warps[max_threads / lanes];
  int ready[max_threads];  ///< A stack of the threads that can run.
  int ready_count;
  int threads;
  int current;
  int live;
  int at_barrier;
  bool inputs_awaited;
  std::chrono::nanoseconds waited;  ///< How long the running kernel has waited, for the watchdog.
  std::chrono::steady_clock::time_point last_reading;
  const std::function<void()>* kernel;
  const char* fault;
  void* host_stack_pointer;
};

block_state state;

void** stack_top(int thread) {
  static const auto stacks = std::make_unique_for_overwrite<std::byte[]>(max_threads * stack_bytes);
  return reinterpret_cast<void**>(stacks.get() + (thread + 1) * stack_bytes);
}

void resume_next(void** save) {
  state.current = state.ready[--state.ready_count];
  const fibre& next = state.fibres[state.current];
  threadIdx = next.index;
  strata_switch_stack(save, next.stack_pointer);
}

void suspend() {
  if (state.ready_count == 0) fault("deadlock: some threads wait for their warp, and others for their block");
  resume_next(&state.fibres[state.current].stack_pointer);
}

/// Makes the threads in [first, end) runnable, except the running one. The lowest will run first.
void wake(int first, int end) {
  for (int thread = end - 1; thread >= first; --thread) {
    if (thread != state.current && !state.fibres[thread].returned) state.ready[state.ready_count++] = thread;
  }
}

void release_warp(warp& group) {
  group.work(group.operands);
  group.waiting = 0;
  const int first = state.current / lanes * lanes;
  wake(first, min(first + lanes, state.threads));
}

void release_block() {
  state.at_barrier = 0;
  wake(0, state.threads);
}

[[noreturn]] void return_to_host() {
  strata_switch_stack(&state.fibres[state.current].stack_pointer, state.host_stack_pointer);
  __builtin_unreachable();
}

/// Runs the kernel as one GPU thread. As on a GPU, a thread that has returned no longer counts at barriers.
[[noreturn]] void run_fibre() {
  (*state.kernel)();
  state.fibres[state.current].returned = true;
  if (--state.live == 0) return_to_host();
  warp& group = state.warps[state.current / lanes];
  group.operands[state.current % lanes] = nullptr;
  --group.live;
  if (group.live > 0 && group.waiting == group.live) release_warp(group);
  if (state.at_barrier == state.live) release_block();
  suspend();
  __builtin_unreachable();
}

void prepare_fibre(int thread, dim3 index) {
  // The first switch pops the registers and returns into `run_fibre`, with the stack aligned as after a call.
  void** top = stack_top(thread);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(&run_fibre);
  fibre& fresh = state.fibres[thread];
  fresh.stack_pointer = static_cast<void*>(top - 2 - saved_registers);
  fresh.index = index;
  fresh.returned = false;
  fresh.batches = 0;
  fresh.copies.clear();
}

void run_block(std::size_t shared_bytes) {
  int thread = 0;
  for (unsigned z = 0; z < blockDim.z; ++z) {
    for (unsigned y = 0; y < blockDim.y; ++y) {
      for (unsigned x = 0; x < blockDim.x; ++x) prepare_fibre(thread++, {x, y, z});
    }
  }
  for (int first = 0; first < state.threads; first += lanes) {
    state.warps[first / lanes] = {.live = min(lanes, state.threads - first)};
  }
  state.live = state.threads;
  state.ready_count = 0;
  state.current = -1;
  std::memset(state.shared, poison, shared_bytes + guard_bytes);
  release_block();
  resume_next(&state.host_stack_pointer);

  const std::byte* guard = state.shared + shared_bytes;
  if (guard[0] != std::byte{poison} || std::memcmp(guard, guard + 1, guard_bytes - 1) != 0) {
    state.fault = "a write beyond the shared memory that the launch asked for";
  }
  if (state.fault) {
    fail("thread {} of block ({}, {}, {}): {}; fix the kernel", state.current, blockIdx.x, blockIdx.y,
         blockIdx.z, state.fault);
  }
}

}  // namespace

void run_grid(dim3 grid, dim3 block, std::size_t shared_bytes, const std::function<void()>& kernel) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  state.threads = static_cast<int>(block.x * block.y * block.z);
  if (state.threads < 1 || state.threads > max_threads || shared_bytes > shared_limit ||
      max(grid.y, grid.z) > 65535) {
    fail("no card takes ({}, {}, {}) blocks of {} threads and {} shared bytes; fix the launch", grid.x,
         grid.y, grid.z, state.threads, shared_bytes);
  }
  gridDim = grid;
  blockDim = block;
  state.kernel = &kernel;
  state.fault = nullptr;
  state.inputs_awaited = false;
  state.waited = {};
  std::fill(strata_static_shared_begin, strata_static_shared_end, std::byte{poison});
  for (blockIdx.z = 0; blockIdx.z < grid.z; ++blockIdx.z) {
    for (blockIdx.y = 0; blockIdx.y < grid.y; ++blockIdx.y) {
      for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x) run_block(shared_bytes);
    }
  }
  if (!state.inputs_awaited) fail("a kernel could end before the one before it; call await_inputs() in it");
}

void fault(const char* cause) {
  state.fault = cause;
  return_to_host();
}

void meet_warp(collective work, void* operands) {
  warp& group = state.warps[state.current / lanes];
  if (group.waiting > 0 && group.work != work) fault("the lanes of a warp meet in different operations");
  group.work = work;
  group.operands[state.current % lanes] = operands;
  if (++group.waiting == group.live) {
    release_warp(group);
  } else {
    suspend();
  }
}

void meet_block() {
  if (++state.at_barrier == state.live) {
    release_block();
  } else {
    suspend();
  }
}

std::uint64_t read_clock() {
  using namespace std::chrono_literals;
  const auto now = std::chrono::steady_clock::now();
  // Each interval is capped, so that time in which the OS did not schedule this thread hardly counts.
  state.waited += std::min<std::chrono::nanoseconds>(now - std::exchange(state.last_reading, now), 20ms);
  if (driver.has_watchdog && state.waited > 2s) fault("Windows' watchdog would reset the driver");
  return state.waited.count();
}

std::byte* dynamic_shared_bytes() { return state.shared; }

void note_inputs_awaited() { state.inputs_awaited = true; }

void start_copy(void* shared, const void* global) {
  if ((reinterpret_cast<std::uintptr_t>(shared) | reinterpret_cast<std::uintptr_t>(global)) % copy_bytes !=
      0) {
    fault("a misaligned asynchronous copy");
  }
  fibre& self = state.fibres[state.current];
  self.copies.push_back({shared, global, self.batches});
  std::memset(shared, poison, copy_bytes);
}

void close_batch() { ++state.fibres[state.current].batches; }

void finish_batches(int pending) {
  static constexpr std::byte zeros[copy_bytes]{};
  fibre& self = state.fibres[state.current];
  auto copy = self.copies.begin();
  for (; copy != self.copies.end() && copy->batch < self.batches - pending; ++copy) {
    std::memcpy(copy->to, copy->from ? copy->from : zeros, copy_bytes);
  }
  self.copies.erase(self.copies.begin(), copy);
}

}  // namespace strata::detail::gpu::emulator
