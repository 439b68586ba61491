#pragma once

// The binary layout of session files, shared by the reader and the writer.

#include <array>
#include <bit>
#include <span>

#include "strata/core/sizes.hpp"
#include "strata/kv/snapshot.hpp"

namespace strata::detail {

static_assert(std::endian::native == std::endian::little, "session files are little-endian");

/// The start of a file. The header follows, then each page, then each checkpoint's state.
struct session_preamble {
  std::array<char, 8> magic{'S', 'T', 'R', 'A', 'T', 'A', 'S', 'N'};
  std::uint32_t version = 2;
  std::uint32_t header_bytes = 0;
  std::uint64_t header_checksum = 0;
};

struct session_checkpoint {
  std::int32_t place = 0, applied = 0;
};

struct session_header {
  snapshot_format format;
  std::vector<token_id> tokens;
  std::vector<session_checkpoint> checkpoints;
  std::vector<float> usage;
  std::vector<std::uint64_t> checksums;  ///< One for each piece of each KV page and recurrent state.
  conversation_owner owner{};            ///< Version 1 has none. `lasting` is not stored.
};

/// Blobs are checksummed in pieces of this size, so that several threads can read and check a large one.
inline constexpr std::size_t session_piece_bytes = 4 * mib;

inline std::size_t pieces_in(std::size_t blob_bytes) {
  return (blob_bytes + session_piece_bytes - 1) / session_piece_bytes;
}

inline std::span<std::byte> piece_of(std::span<std::byte> whole, std::size_t index) {
  const std::span<std::byte> rest = whole.subspan(index * session_piece_bytes);
  return rest.first(std::min(rest.size(), session_piece_bytes));
}

inline std::size_t pages_for(std::size_t tokens, const snapshot_format& format) {
  return format.page_positions > 0 ? (tokens + format.page_positions - 1) / format.page_positions : 0;
}

std::uint64_t checksum_of(std::span<const std::byte> bytes);

std::string encode(const session_header& header);
/// Parses a header. Returns false unless `bytes` hold exactly one.
bool decode(std::string_view bytes, std::uint32_t version, session_header& header);

}  // namespace strata::detail
