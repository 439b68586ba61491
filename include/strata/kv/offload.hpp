#pragma once

// KV offload: the KV pages past a budget are kept in pinned RAM. `kv_offload_shape` describes how the GPU
// reaches them.

#include <span>
#include <vector>

#include "strata/model/description.hpp"

namespace strata::detail {

/// Plans to keep the first `resident` positions in VRAM, plus a VRAM cache, half as large, of offloaded
/// pages. Nothing is offloaded if the context fits in `resident`, or if attention is dense and so reads every
/// position for every token.
kv_offload_shape kv_offload_after(const attention_shape& shape, int context, int resident);

/// The number of entries in a sequence's page table.
int table_length(const model_description& model);

/// For a sequence of `pages` KV pages: how many pages it takes in VRAM (with its cache of offloaded pages),
/// and how many in RAM.
int device_pages(const model_description& model, int pages);
int offloaded_pages(const model_description& model, int pages);

/// Allocates the offloaded pages among sequences, from pinned RAM that is sized for one full context. It only
/// tracks which page belongs to which sequence; it copies nothing.
class kv_offload_pool {
 public:
  kv_offload_pool(const model_description& model, int sequences);

  bool has_room(int sequence, int pages) const;
  /// Grows or shrinks the sequence to `pages` offloaded pages. Its first pages stay where they are.
  void want(int sequence, int pages);
  /// The index in the pinned RAM of each of the sequence's offloaded pages.
  std::span<const int> places_of(int sequence) const { return places_[sequence]; }

 private:
  std::vector<std::vector<int>> places_;
  std::vector<int> free_;
};

}  // namespace strata::detail
