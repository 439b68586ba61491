#include "strata/model/row_table.hpp"

#include <algorithm>
#include <cstring>

#include "strata/core/fail.hpp"
#include "strata/os/drive_probe.hpp"
#include "strata/os/mapping.hpp"

namespace strata::detail {
namespace {

/// Reads rows through the OS page cache. It first advises the OS of all the rows, through a memory mapping,
/// so that their page faults are served in parallel.
class mapped_table final : public row_table {
 public:
  /// `cached` says that the table is already in the page cache, so that no read-ahead advice is needed.
  mapped_table(const row_layout& layout, bool cached, task_sharer share)
      : layout_(layout), share_(std::move(share)), watch_(*layout.source), cached_(cached) {
    if (!cached || !file::read_at_is_cached) pages_.emplace(*layout.source);
    sample_ = read_sample();
  }

  void prefetch(std::span<const std::uint64_t> rows) override {
    if (cached_ || !pages_) return;
    for (const std::uint64_t row : rows) pages_->will_need(layout_.offset_of(row), layout_.row_bytes);
  }

  void read(std::span<const std::uint64_t> rows, std::byte* out) override {
    if (rows.size() > 1) prefetch(rows);
    share_(static_cast<int>(rows.size()), [&](int i) { read_row(rows[i], out + i * layout_.row_bytes); });
    if (pages_ && pages_->damaged())
      fail("cannot read {}; check the disk, and start again", layout_.source->path().string());
    const std::string problem = watch_.problem();
    if (problem.empty()) return;
    // The file looks changed. If its sampled rows are still the same, it was only touched or has been
    // restored, so accept it and read again.
    const file_watch renewed(*layout_.source);
    if (!renewed.problem().empty() || read_sample() != sample_) throw error(problem);
    watch_ = renewed;
    read(rows, out);
  }

 private:
  void read_row(std::uint64_t row, std::byte* out) const {
    if constexpr (file::read_at_is_cached) {
      layout_.source->read_at(layout_.offset_of(row), {out, layout_.row_bytes});
    } else {
      std::memcpy(out, &pages_->bytes()[layout_.offset_of(row)], layout_.row_bytes);
    }
  }

  std::vector<std::byte> read_sample() const {
    constexpr std::uint64_t rows = 16;
    std::vector<std::byte> bytes(rows * layout_.row_bytes);
    for (std::uint64_t i = 0; i < rows; ++i)
      read_row((layout_.rows - 1) * i / (rows - 1), &bytes[i * layout_.row_bytes]);
    return bytes;
  }

  row_layout layout_;
  task_sharer share_;
  file_watch watch_;
  bool cached_;
  std::vector<std::byte> sample_;
  std::optional<mapping> pages_;
};

/// A direct-mapped cache of recently read rows: a row can be only in entry `row % size`, and replaces
/// whatever was there.
class row_cache {
 public:
  row_cache(const row_layout& layout, std::size_t bytes)
      : row_bytes_(layout.row_bytes),
        row_in_entry_(std::clamp<std::uint64_t>(bytes / (row_bytes_ + sizeof(std::uint64_t)), 1, layout.rows),
                      UINT64_MAX),
        rows_(row_in_entry_.size() * row_bytes_) {}

  const std::byte* find(std::uint64_t row) const {
    const std::size_t place = row % row_in_entry_.size();
    return row_in_entry_[place] == row ? rows_.data() + place * row_bytes_ : nullptr;
  }

  void keep(std::uint64_t row, const std::byte* bytes) {
    const std::size_t place = row % row_in_entry_.size();
    row_in_entry_[place] = row;
    std::memcpy(rows_.data() + place * row_bytes_, bytes, row_bytes_);
  }

 private:
  std::size_t row_bytes_;
  std::vector<std::uint64_t> row_in_entry_;
  page_buffer rows_;
};

/// Reads rows with direct I/O, bypassing the page cache. Each batch is deduplicated and read in file order.
class direct_table final : public row_table {
 public:
  direct_table(const row_layout& layout, std::size_t cache_bytes, std::size_t merge_gap)
      : layout_(layout), cache_(layout, cache_bytes), merge_gap_(merge_gap), watch_(*layout.source) {
    open_reader();
  }

  void prefetch(std::span<const std::uint64_t> rows) override {
    if (batches_.size() < max_batches) run_or_reset([&] { start_batch(rows); });
  }

  void read(std::span<const std::uint64_t> rows, std::byte* out) override {
    run_or_reset([&] {
      start_batch(rows);
      for (batch& each : batches_)
        while (start_more(each)) reader_->finish();
      reader_->finish();
    });
    for (const std::uint64_t row : rows) out = std::copy_n(find(row), layout_.row_bytes, out);
    for (const batch& each : batches_)
      for (std::size_t i = 0; i < each.rows.size(); ++i)
        cache_.keep(each.rows[i], &each.bytes[i * layout_.row_bytes]);
    batches_.clear();
  }

 private:
  static constexpr std::size_t max_batches = 64;
  /// The most rows that are submitted in one call, which bounds the memory that the reader uses to track
  /// them.
  static constexpr std::size_t rows_at_once = 32768;

  struct batch {
    std::vector<std::uint64_t> rows;  ///< Ascending.
    std::vector<std::byte> bytes;
    std::size_t started = 0;
  };

  void open_reader() {
    reader_ = std::make_unique<range_reader>(
        std::array{layout_.source},
        reader_settings{.buffer_bytes = 8 * mib, .depth = 256, .merge_gap = merge_gap_});
  }

  /// Runs `work`, and resets the reader if it throws. After a failure, which may be out of memory, we cannot
  /// tell which reads have finished or are still in flight. So the reader is destroyed first, and only then
  /// the batches whose buffers it writes to.
  template <class Work>
  void run_or_reset(Work work) {
    try {
      if (!reader_) {
        open_reader();
        watch_.check();  // A new reader would miss changes made to the file before it was opened.
      }
      work();
    } catch (...) {
      reader_.reset();
      batches_.clear();
      throw;
    }
  }

  /// Returns where the row's bytes are, or will be once the pending reads finish. Null if it was never
  /// requested.
  const std::byte* find(std::uint64_t row) const {
    if (const std::byte* cached = cache_.find(row)) return cached;
    for (const batch& each : batches_)
      if (const auto at = std::ranges::lower_bound(each.rows, row); at != each.rows.end() && *at == row)
        return &each.bytes[(at - each.rows.begin()) * layout_.row_bytes];
    return nullptr;
  }

  void start_batch(std::span<const std::uint64_t> rows) {
    batch fresh;
    std::ranges::copy_if(rows, std::back_inserter(fresh.rows), [&](std::uint64_t row) { return !find(row); });
    if (fresh.rows.empty()) return;
    std::ranges::sort(fresh.rows);
    fresh.rows.erase(std::ranges::unique(fresh.rows).begin(), fresh.rows.end());
    fresh.bytes.resize(fresh.rows.size() * layout_.row_bytes);
    start_more(batches_.emplace_back(std::move(fresh)));
  }

  bool start_more(batch& from) {
    std::vector<byte_range> reads;
    for (; from.started < from.rows.size() && reads.size() < rows_at_once; ++from.started)
      reads.push_back({layout_.source,
                       layout_.offset_of(from.rows[from.started]),
                       {&from.bytes[from.started * layout_.row_bytes], layout_.row_bytes}});
    reader_->start(reads);
    return !reads.empty();
  }

  row_layout layout_;
  row_cache cache_;
  std::size_t merge_gap_;
  file_watch watch_;
  std::vector<batch> batches_;  ///< The rows requested since the last `read` finished.
  std::unique_ptr<range_reader> reader_;
};

/// The largest gap between two rows, in bytes, at which one merged read beats two: what the disk can transfer
/// in the time that one more request takes, up to 64 KiB.
std::size_t merge_gap_for(const drive_probe& drive) {
  if (drive.reads_per_second == 0) return 0;
  return static_cast<std::size_t>(std::min(drive.bytes_per_second / drive.reads_per_second, 64.0 * kib));
}

}  // namespace

std::unique_ptr<row_table> row_table::open(const row_layout& layout, table_io io, std::size_t cache_bytes,
                                           task_sharer share) {
  // In direct reads per second. On a slower disk, the page cache's hits are worth more than direct I/O.
  constexpr double min_direct_rate = 15'000;
  const std::uint64_t bytes = layout.rows * layout.row_bytes;
  if (!layout.source->may_be_cached()) io = table_io::direct;
  const bool cached = io != table_io::direct && is_mostly_cached(*layout.source, layout.offset, bytes);
  if (io == table_io::direct || (io == table_io::automatic && !cached && bytes > cache_bytes)) {
    const drive_probe drive = probe_drive(*layout.source);
    if (io == table_io::direct || (drive.direct && drive.reads_per_second >= min_direct_rate))
      return std::make_unique<direct_table>(layout, cache_bytes, merge_gap_for(drive));
  }
  return std::make_unique<mapped_table>(layout, cached, std::move(share));
}

}  // namespace strata::detail
