#pragma once

#include <span>
#include <vector>

#include "strata/model/description.hpp"

namespace strata::detail {

/// The KV pages that so many positions take.
inline int page_count(int positions) { return ceil_div(positions, page_positions); }

/// Packs sequences' states, and then their KV pages, at the front of the arena, with no gap: all that they do
/// not use is the expert cache's. It keeps the books and moves no bytes.
class page_pool {
 public:
  static constexpr int closed = -1;

  /// In bytes from the front. No move overlaps itself, and they must be made in order.
  struct move {
    std::size_t to, from, bytes;
  };

  static std::size_t bytes_for(const model_description& model, int sequences, int pages);

  page_pool(const model_description& model, int sequences);

  /// Asks that a sequence have so many pages, or be `closed`. It keeps its state, and its first pages.
  void want(int sequence, int pages);
  /// What all that is wanted takes; and the same, if one sequence wanted otherwise.
  std::size_t bytes() const { return bytes_if(0, places_[0].wanted); }
  std::size_t bytes_if(int sequence, int pages) const;

  bool is_arranged() const { return arranged_; }
  /// Gives everything that is wanted a place.
  std::vector<move> arrange();

  std::size_t state_offset(int sequence) const { return places_[sequence].state * model_.state_bytes; }
  std::size_t page_offset(int sequence, int page) const {
    return places_[sequence].pages[page] * model_.page_bytes;
  }
  int pages_of(int sequence) const { return static_cast<int>(places_[sequence].pages.size()); }

 private:
  static constexpr int nowhere = -1;

  struct place {
    int wanted = closed;
    int state = nowhere;     ///< In states from the front.
    std::vector<int> pages;  ///< In pages from the front.
  };

  /// Makes `units` fill the places from `first` on, moving as few as it can.
  static void pack(std::span<int* const> units, int first, std::size_t bytes, std::vector<move>& moves);

  const model_description& model_;
  std::vector<place> places_;
  bool arranged_ = true;
};

}  // namespace strata::detail
