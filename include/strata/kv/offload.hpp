#pragma once

// Keys and values past a budget, in pinned RAM. `kv_offload_shape` says how the device reaches them.

#include <span>
#include <vector>

#include "strata/model/description.hpp"

namespace strata::detail {

/// Keeps `resident` positions on the device, beside a cache of half as many. Nothing spills if the context is
/// no longer, or if attention is dense and so reads every position for every token.
kv_offload_shape kv_offload_after(const attention_shape& shape, int context, int resident);

/// The entries of a sequence's table of pages.
int table_length(const model_description& model);

/// What a sequence of so many pages has on the device, and in RAM.
int device_pages(const model_description& model, int pages);
int offloaded_pages(const model_description& model, int pages);

/// Shares out the RAM, which has the spilled pages of one full context. It keeps the books and moves no
/// bytes.
class kv_offload_pool {
 public:
  kv_offload_pool(const model_description& model, int sequences);

  bool has_room(int sequence, int pages) const;
  /// Gives the sequence so many spilled pages, keeping its first ones.
  void want(int sequence, int pages);
  /// In pages from the start of the RAM.
  std::span<const int> places_of(int sequence) const { return places_[sequence]; }

 private:
  std::vector<std::vector<int>> places_;
  std::vector<int> free_;
};

}  // namespace strata::detail
