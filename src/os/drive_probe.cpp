#include "strata/os/drive_probe.hpp"

#include <algorithm>
#include <array>
#include <random>

#include "strata/core/stopwatch.hpp"
#include "strata/os/cores.hpp"

namespace strata::detail {
namespace {

constexpr std::uint64_t least_measured_file = 64 * mib;
constexpr std::size_t probe_bytes = 32 * mib;

/// Seeded from the clock so that each probe reads new offsets. The previous probe's blocks may be cached.
std::mt19937_64 fresh_random() {
  return std::mt19937_64(std::chrono::steady_clock::now().time_since_epoch().count());
}

/// Measures random reads of `size` bytes, in reads per second. The batch grows until it takes long enough to
/// time, or fills `room`.
double rate_of_reads(range_reader& reader, const file& source, std::size_t size, std::span<std::byte> room) {
  constexpr double long_enough_seconds = 0.03;
  std::mt19937_64 random = fresh_random();
  for (std::size_t count = 8;; count *= 4) {
    std::vector<byte_range> reads;
    reads.reserve(count);
    for (std::size_t i = 0; i < count; ++i)
      reads.push_back({&source, random() % (source.size() / size) * size, room.subspan(i * size, size)});
    const stopwatch watch;
    reader.start(reads);
    reader.finish();
    const double seconds = watch.seconds();
    if (seconds > long_enough_seconds || 4 * count * size > room.size())
      return static_cast<double>(count) / seconds;
  }
}

}  // namespace

bool is_mostly_cached(const file& source, std::uint64_t offset, std::uint64_t bytes) {
  constexpr int samples = 16;
  constexpr int most_slow = 3;
  constexpr double quickest_drive_seconds = 8e-6;
  const auto handle = source.may_be_cached() ? read_handle::open(source, read_mode::cached) : nullptr;
  if (!handle || bytes == 0) return false;
  std::mt19937_64 random = fresh_random();
  // Each byte is read twice. The second read shows how long a cache hit takes on this machine.
  const auto seconds_to_read = [&](std::uint64_t at) {
    std::array<std::byte, 1> sample{};
    const stopwatch watch;
    handle->read(at, sample);
    return watch.seconds();
  };
  int slow = 0;
  for (int i = 0; i < samples && slow <= most_slow; ++i) {
    const std::uint64_t at = offset + random() % bytes;
    const double first = seconds_to_read(at);
    slow += first > 3 * seconds_to_read(at) + quickest_drive_seconds;
  }
  return slow <= most_slow;
}

reader_settings settings_for_loading(std::span<const file* const> files, std::uint64_t bytes,
                                     task_sharer share) {
  const auto largest = std::ranges::max_element(files, {}, &file::size);
  // Use threads for a cached file: the OS's queue would do all the copying on the one submitting thread.
  if (largest != files.end() && is_mostly_cached(**largest, 0, (*largest)->size()))
    return {.mode = read_mode::cached, .depth = 8 * usable_cores(), .open_queue = open_threaded_queue};
  return {.buffer_bytes = std::min<std::size_t>(64 * mib, bytes), .share_copies = std::move(share)};
}

drive_probe probe_drive(const file& source) {
  drive_probe found{.direct = read_handle::open(source, read_mode::direct) != nullptr};
  if (!found.direct || source.size() < least_measured_file) return found;
  const page_buffer room(probe_bytes);
  std::ranges::fill(room.bytes(), std::byte{1});
  range_reader reader(std::array{&source}, {.buffer_bytes = probe_bytes / 2});
  found.reads_per_second = rate_of_reads(reader, source, direct_alignment, room.bytes().first(8 * mib));
  found.bytes_per_second = mib * rate_of_reads(reader, source, mib, room.bytes());
  found.direct = reader.is_direct();
  return found;
}

}  // namespace strata::detail
