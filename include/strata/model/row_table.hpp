#pragma once

#include "strata/options.hpp"
#include "strata/os/range_reader.hpp"

namespace strata::detail {

/// Where a table of equal rows lies.
struct row_layout {
  const file* source = nullptr;
  std::uint64_t offset = 0;
  std::uint64_t rows = 0;
  std::size_t row_bytes = 0;

  std::uint64_t offset_of(std::uint64_t row) const { return offset + row * row_bytes; }
};

/// Reads scattered rows of a table that stays in its file, for one thread at a time.
class row_table {
 public:
  /// `automatic` is direct, unless the table is small or in RAM already, or the drive is slow at it. Direct
  /// reads keep up to `cache_bytes` of rows.
  static std::unique_ptr<row_table> open(const row_layout& layout, table_io io, std::size_t cache_bytes,
                                         task_sharer share);

  virtual ~row_table() = default;

  /// Starts on rows that will soon be read.
  virtual void announce(std::span<const std::uint64_t> rows) = 0;
  /// Writes the rows one after another, or throws with the cause.
  virtual void read(std::span<const std::uint64_t> rows, std::byte* out) = 0;
};

}  // namespace strata::detail
