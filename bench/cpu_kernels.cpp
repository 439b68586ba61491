// Times the CPU's matmul kernels.
//
//   bench-cpu-kernels experts|cached|dense|pool|memory [KERNELS [THREADS [FORMAT...]]]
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

#include "cpu/matmul.hpp"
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
  if (job != "experts" && job != "cached" && job != "dense")
    fail("there is no job {}; give experts, cached, dense, pool or memory", job);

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
