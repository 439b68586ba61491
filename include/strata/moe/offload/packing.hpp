#pragma once

// Packing copies the matrices of an expert in unpinned RAM, which the GPU cannot read, into one contiguous
// block of pinned memory.

#include <cstring>
#include <span>

#include "strata/backend/concept.hpp"
#include "strata/storage/concept.hpp"

namespace strata::detail {

/// Like `memcpy`, but with non-temporal stores, which bypass the CPU's caches.
void copy_uncached(std::byte* to, const std::byte* from, std::size_t bytes);

/// Copies some of a layer's experts into pinned memory at `to`, one after another and each as one block, on
/// all the host's threads.
///
/// PCIe is slow to read data that is still in a CPU cache. So a single expert, which decode is waiting for,
/// is written with non-temporal stores. Prefill packs several at a time and is limited by the CPU, for which
/// `memcpy` is faster.
template <backend Backend>
void pack_experts(Backend& device, const layer_experts& moe_layer, std::span<const expert_lease> leases,
                  std::byte* to) {
  constexpr std::size_t pieces = 4, cache_line = 64;
  const std::size_t tasks_per_expert = moe_layer.parts.size() * pieces;
  device.for_each(static_cast<int>(leases.size() * tasks_per_expert), [&](int task) {
    const std::size_t expert = task / tasks_per_expert, index = task % tasks_per_expert / pieces;
    const expert_part& part = moe_layer.parts[index];
    const std::size_t piece = round_up(ceil_div(part.bytes, pieces), cache_line);
    const std::size_t begin = std::min(piece * (task % pieces), part.bytes);
    std::byte* target = to + expert * moe_layer.shape.packed_bytes() + part.packed_offset + begin;
    const std::byte* source = leases[expert].parts[index] + begin;
    const std::size_t bytes = std::min(piece, part.bytes - begin);
    if (leases.size() == 1) return copy_uncached(target, source, bytes);
    std::memcpy(target, source, bytes);
  });
}

}  // namespace strata::detail
