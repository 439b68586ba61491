#pragma once

// Turns an expert's location in the model's files into the file ranges for a `range_reader`.

#include "strata/core/ids.hpp"
#include "strata/os/range_reader.hpp"
#include "strata/storage/catalogue.hpp"

namespace strata::detail {

/// Appends the three reads that put an expert's gate, up and down matrices into one block at `to`, and
/// returns their total size in bytes.
inline std::size_t add_reads(std::vector<byte_range>& reads, const layer_experts& moe_layer, int expert,
                             std::byte* to, std::uint64_t tag = 0) {
  std::size_t bytes = 0;
  for (const expert_part& part : moe_layer.parts) {
    reads.push_back({part.source, part.offset_of(expert), {to + part.packed_offset, part.bytes}, tag});
    bytes += part.bytes;
  }
  return bytes;
}

/// Reads one packed expert and waits for it. `reader` must be idle.
inline std::vector<std::byte> read_expert(range_reader& reader, const layer_experts& moe_layer, int expert) {
  std::vector<std::byte> packed(moe_layer.shape.packed_bytes());
  std::vector<byte_range> reads;
  add_reads(reads, moe_layer, expert, packed.data());
  reader.start(reads);
  reader.finish();
  return packed;
}

}  // namespace strata::detail
