// Times the CPU's kernels.
//
//   bench-cpu-kernels experts|cached|dense|attention|pool|memory [KERNELS [THREADS [FORMAT...]]]
//
// KERNELS is an instruction set, avx2-vnni, avx512-vnni, avx512-vbmi or best. Each figure is a median, which
// other programs disturb little.

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <random>
#include <string>
#include <vector>

#include "cpu/backend.hpp"
#include "strata/core/fail.hpp"
#include "strata/os/pages.hpp"

using namespace strata::detail;

namespace {

/// The size of the weight buffer. It exceeds any CPU's cache, so that cold runs read from RAM.
constexpr std::size_t arena_bytes = std::size_t{768} << 20;

/// Returns the median time of `work`. A single thread is measured in CPU time rather than wall time, so that
/// other programs affect the result less.
template <class Work>
double median_seconds(const cpu::thread_pool& pool, Work work) {
  const auto now = [&] {
    timespec time{};
    clock_gettime(pool.size() == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
  };
  std::vector<double> times;
  const double end = now() + 0.025;
  while (times.size() < 5 || now() < end) {
    const double start = now();
    work();
    times.push_back(now() - start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

class bench {
 public:
  bench(const cpu::kernel_set& kernels, int threads)
      : pool_(threads), matmuls_(pool_, kernels), inputs_(1 << 20), outputs_(1 << 20) {
    for (float& value : inputs_) value = std::uniform_real_distribution<float>(-1, 1)(random_);
  }

  /// Times experts of Flash-Next's shape, read from RAM if `cold` and otherwise from the CPU's cache. If the
  /// format's blocks are too long for the down projection's 640 columns, that matrix uses Q2_0.
  void experts(weight_format format, bool cold) {
    const expert_shape shape{
        2560, 640, 0, 0, format, format, geometry_of(format).weights > 64 ? weight_format::q2_0 : format};
    const std::size_t bytes = shape.packed_bytes(), slots = cold ? arena_bytes / bytes : 1;
    fill(shape.gate, shape.weights(), arena_.data());
    fill(shape.up, shape.weights(), arena_.data() + shape.up_offset());
    fill(shape.down, shape.weights(), arena_.data() + shape.down_offset());
    pool_.for_each(static_cast<int>(slots) - 1,
                   [&](int slot) { std::memcpy(arena_.data() + (slot + 1) * bytes, arena_.data(), bytes); });

    fmt::print("{:8}", name_of(format));
    std::size_t slot = 0;
    for (const auto& [count, rows] : {std::pair{1, 1}, {6, 1}, {6, 2}, {6, 4}, {6, 32}}) {
      std::vector<host_row> selections(count * rows);
      for (int selection = 0; selection < count * rows; ++selection)
        selections[selection] = {selection % rows, selection};
      std::vector<host_expert> experts(count);
      const double seconds =
          median_seconds(
              pool_,
              [&] {
                for (int i = 0; i < count; ++i, slot += 37) {
                  const std::byte* gate = arena_.data() + slot % slots * bytes;
                  experts[i] = {gate, gate + shape.up_offset(), gate + shape.down_offset(),
                                &selections[i * rows], rows};
                }
                matmuls_.run_experts({shape, experts.data(), count, inputs_.data(), rows, outputs_.data()});
              }) /
          count;
      fmt::print(" | {}x{} {:6.1f} us {:4.1f} GB/s", count, rows, seconds * 1e6,
                 static_cast<double>(bytes) / seconds * 1e-9);
    }
    fmt::print("\n");
  }

  void dense(weight_format format) {
    const matrix weights{arena_.data(), format, 1024, 1024};
    fill(format, 1024 * 1024, weights.data);
    fmt::print("{:8}", name_of(format));
    for (const int rows : {1, 4, 32, 512}) {
      const double seconds = median_seconds(
          pool_, [&] { matmuls_.project(rows, {inputs_.data(), nullptr, 1, {{weights, outputs_.data()}}}); });
      fmt::print(" | {:3} rows {:6.1f} GMAC/s", rows, 1024e-9 * 1024 * rows / seconds);
    }
    fmt::print("\n");
  }

  /// Times one layer's attention at the end of a long context, whose KV cache is read from RAM.
  void attention(const attention_shape& shape, int context) {
    cpu::backend device({.threads = pool_.size(), .isa = matmuls_.isa()});
    const std::size_t pages = context / page_positions, layers = arena_bytes / (pages * shape.page_bytes());
    fill(weight_format::f16, pages * shape.page_bytes() / 2, arena_.data());
    std::vector<std::byte*> table(layers * pages);
    for (std::size_t page = 0; page < table.size(); ++page) {
      table[page] = arena_.data() + page * shape.page_bytes();
      if (page >= pages) std::memcpy(table[page], table[page % pages], shape.page_bytes());
    }

    fmt::print("{:2} heads of {:3}, {} KV heads{:8}, {:6} positions", shape.heads, shape.head_size,
               shape.kv_heads, shape.indexer.heads > 0 ? ", sparse" : "", context);
    std::size_t layer = 0;
    for (const int rows : {1, 4, 128}) {
      const pass kind = rows <= max_window_rows ? pass::decode : pass::prefill;
      std::vector<std::byte> state(shape.state_bytes());
      page_buffer workspace(cpu::backend::workspace_bytes({.attention = shape}, kind, rows, context));
      const float* in = inputs_.data();
      const attention_op op{.shape = shape,
                            .query = in,
                            .key = in,
                            .value = in,
                            .index_query = in,
                            .index_key = in,
                            .out = outputs_.data()};
      const double seconds = median_seconds(pool_, [&] {
        const segment own{state.data(),  &table[++layer % layers * pages], 0, rows, context - rows,
                          context - rows};
        device.run({kind, rows, context, 1, &own, workspace.data(), workspace.size()}, op);
      });
      fmt::print(" | {:3} rows {:8.0f} us", rows, seconds * 1e6);
    }
    fmt::print("\n");
  }

  void dispatch() {
    const double seconds = median_seconds(pool_, [&] { pool_.for_each(pool_.size(), [](int) {}); });
    fmt::print("{:.2f} us for an empty loop on {} threads\n", seconds * 1e6, pool_.size());
  }

  void memory() {
    constexpr int stretch = 1 << 20, stretches = arena_bytes / stretch;
    pool_.for_each(stretches,
                   [&](int index) { std::memset(arena_.data() + index * std::size_t{stretch}, 1, stretch); });
    const double seconds = median_seconds(pool_, [&] {
      pool_.for_each(stretches, [&](int index) {
        const std::byte* bytes = arena_.data() + index * std::size_t{stretch};
        std::byte seen{};
        for (int at = 0; at < stretch; at += 64) {
          __builtin_prefetch(bytes + std::min(at + 4096, stretch), 0, 2);
          seen |= bytes[at];
        }
        outputs_[index] = static_cast<float>(seen);
      });
    });
    fmt::print("{:.1f} GB/s read from RAM on {} threads\n", arena_bytes / seconds * 1e-9, pool_.size());
  }

 private:
  /// Fills weights with random bytes. Bytes that could be the high byte of a scale get fixed values, so that
  /// no scale is subnormal or huge.
  void fill(weight_format format, std::size_t weights, std::byte* out) {
    const std::size_t bytes = bytes_of(format, weights), block = geometry_of(format).bytes;
    for (std::size_t at = 0; at < bytes; ++at) {
      const std::size_t place = at % block;
      const bool tops_scale = format == weight_format::iq1_m
                                  ? place == block - 1
                                  : place % 2 == 1 && (place < 4 || place + 4 > block);
      out[at] = static_cast<std::byte>(format == weight_format::mxfp4 && place == 0 ? 120
                                       : !tops_scale                                ? random_()
                                       : block <= 4                                 ? 0x3C
                                                                                    : 0x20);
    }
  }

  cpu::thread_pool pool_;
  cpu::matmuls matmuls_;
  page_buffer arena_{arena_bytes};
  std::minstd_rand random_;
  std::vector<float> inputs_, outputs_;
};

void run(const std::vector<std::string>& arguments) {
  const std::string job = arguments.empty() ? "experts" : arguments[0];
  const cpu::kernel_set* kernels = arguments.size() > 1 && arguments[1] != "best"
                                       ? cpu::kernels_named(arguments[1])
                                       : &cpu::best_kernels(strata::instruction_set::avx512);
  if (kernels == nullptr) fail("this processor has no kernels called {}; try best", arguments[1]);
  bench timer(*kernels, arguments.size() > 2 ? std::stoi(arguments[2]) : 0);
  if (job == "pool") return timer.dispatch();
  if (job == "memory") return timer.memory();
  if (job == "attention") {
    timer.attention({.heads = 32, .kv_heads = 4, .head_size = 128, .scale = 0.1F}, 8192);
    timer.attention({.heads = 16, .kv_heads = 2, .head_size = 256, .scale = 0.1F}, 16384);
    timer.attention({.heads = 8, .kv_heads = 1, .head_size = 256, .scale = 0.1F}, 16384);
    const indexer_shape indexer{.heads = 4, .head_size = 128, .block = 4, .budget = 512};
    for (const int context : {4096, 65536})
      timer.attention({.heads = 24, .kv_heads = 2, .head_size = 256, .scale = 0.1F, .indexer = indexer},
                      context);
    return;
  }
  if (job != "experts" && job != "cached" && job != "dense")
    fail("there is no job {}; give experts, cached, dense, attention, pool or memory", job);

  std::vector<weight_format> formats;
  for (std::size_t i = 3; i < arguments.size(); ++i) {
    const auto format = format_named(arguments[i]);
    if (!format) fail("there is no format {}; give one such as Q2_0", arguments[i]);
    formats.push_back(*format);
  }
  if (formats.empty()) formats.assign(std::begin(all_formats), std::end(all_formats));
  fmt::print("{} with {} kernels{}\n", job, kernels->name,
             job == "dense" ? "" : "; experts x rows, and the time for each expert");
  for (const weight_format format : formats)
    job == "dense" ? timer.dense(format) : timer.experts(format, job == "experts");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run({argv + 1, argv + argc});
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
  }
}
