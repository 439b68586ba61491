#pragma once

// Header-only copies of GGUFs that are not downloaded. They let a model be checked, and its memory planned.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace strata::detail {

/// The bytes of a GGUF, on disk or on a server.
struct gguf_bytes {
  std::string name;  ///< For error messages.
  std::uint64_t size = 0;
  /// Fills all of `out` from `offset`, or throws.
  std::function<void(std::uint64_t offset, std::span<std::byte> out)> read_at;
};

/// Reads and checks the header of `source`, and returns the contents of a file that `model_file::open`
/// accepts in its place: the header, and a mark that tells it from a truncated download.
std::string header_only_copy(const gguf_bytes& source);

}  // namespace strata::detail
