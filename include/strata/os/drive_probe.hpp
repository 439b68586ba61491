#pragma once

#include <cstdint>
#include <span>

#include "strata/os/range_reader.hpp"

namespace strata::detail {

/// Whether the system has most of a range in RAM, going by how long a few small reads take.
bool is_mostly_cached(const file& source, std::uint64_t offset, std::uint64_t bytes);

/// For reading so many bytes of `files` once: directly, unless the largest is in RAM already.
reader_settings settings_for_loading(std::span<const file* const> files, std::uint64_t bytes,
                                     task_sharer share);

/// What a short trial found out about the drive under a file.
struct drive_probe {
  bool direct = false;          ///< The file system has direct reads. If not, nothing is measured.
  double bytes_per_second = 0;  ///< In long reads. 0 if the file is too small to tell.
  double reads_per_second = 0;  ///< In scattered reads of one block, many at once.
};

/// Takes some hundredths of a second on an SSD, and about half a second on a hard disk.
drive_probe probe_drive(const file& source);

}  // namespace strata::detail
