#pragma once

#include "strata/options.hpp"
#include "strata/os/range_reader.hpp"

namespace strata::detail {

/// The position in a file of a table whose rows all have the same size.
struct row_layout {
  const file* source = nullptr;
  std::uint64_t offset = 0;
  std::uint64_t rows = 0;
  std::size_t row_bytes = 0;

  std::uint64_t offset_of(std::uint64_t row) const { return offset + row * row_bytes; }
};

/// Reads scattered rows of an embedding table from its file, without loading the table. Use it from one
/// thread at a time.
class row_table {
 public:
  /// `table_io::automatic` chooses direct I/O, unless the table fits in `cache_bytes`, is already in the page
  /// cache, or is on a disk that is slow at small direct reads; then it reads through the page cache. With
  /// direct I/O, up to `cache_bytes` of recently read rows are cached.
  static std::unique_ptr<row_table> open(const row_layout& layout, table_io io, std::size_t cache_bytes,
                                         task_sharer share);

  virtual ~row_table() = default;

  /// Starts prefetching rows that will soon be passed to `read`.
  virtual void prefetch(std::span<const std::uint64_t> rows) = 0;
  /// Copies the rows to `out`, back to back in the order given. Throws if the file cannot be read or has
  /// changed.
  virtual void read(std::span<const std::uint64_t> rows, std::byte* out) = 0;
};

}  // namespace strata::detail
