#pragma once

// Quick measurements of the disk and the OS page cache, used to decide how to read a model.

#include <cstdint>
#include <span>

#include "strata/os/range_reader.hpp"

namespace strata::detail {

/// Estimates whether most of a file range is in the page cache, by timing a few small reads.
bool is_mostly_cached(const file& source, std::uint64_t offset, std::uint64_t bytes);

/// Reader settings for loading `bytes` from `files` once: direct I/O, unless the largest file is already in
/// the page cache. `share` is a parallel for, which copies the data out of the reader's buffer.
reader_settings settings_for_loading(std::span<const file* const> files, std::uint64_t bytes,
                                     task_sharer share);

/// The measured speed of the disk that holds a file.
struct drive_probe {
  bool direct = false;          ///< The file system supports direct I/O. If not, nothing is measured.
  double bytes_per_second = 0;  ///< With 1 MiB reads. Zero if the file is too small to measure.
  double reads_per_second = 0;  ///< Random 4 KiB reads per second, with many in flight.
};

/// Measures the disk. Takes tens of milliseconds on an SSD, and about half a second on a hard disk.
drive_probe probe_drive(const file& source);

}  // namespace strata::detail
