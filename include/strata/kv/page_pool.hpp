#pragma once

#include <span>
#include <vector>

#include "strata/model/description.hpp"

namespace strata::detail {

/// The number of KV pages that hold `positions` tokens.
inline int page_count(int positions) { return ceil_div(positions, page_positions); }

/// Lays out the sequences' recurrent states, and then their KV pages, at the front of the arena with no gaps,
/// so that the expert cache can use all the rest. It only computes the layout; the caller does the copies.
class page_pool {
 public:
  static constexpr int closed = -1;

  /// A copy within the arena, with offsets in bytes. Its source and target never overlap. A list of moves
  /// must be carried out in order.
  struct move {
    std::size_t to, from, bytes;
  };

  static std::size_t bytes_for(const model_description& model, int sequences, int pages);

  page_pool(const model_description& model, int sequences);

  /// Sets how many pages the sequence needs, or frees it with `closed`. Unless it is closed, it keeps its
  /// recurrent state and its first pages. New pages have no address until `arrange`.
  void want(int sequence, int pages);
  /// The bytes that all sequences need. `bytes_if` is the same, supposing that `sequence` needed `pages`.
  std::size_t bytes() const { return bytes_if(0, places_[0].wanted); }
  std::size_t bytes_if(int sequence, int pages) const;

  bool is_arranged() const { return arranged_; }
  /// Assigns an address to every state and page, and returns the copies that close the gaps.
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
    int state = nowhere;     ///< The offset in the arena, in units of one state.
    std::vector<int> pages;  ///< The offsets in the arena, in units of one page.
  };

  /// Assigns the indices from `first` on to `units` with no gaps, moving as few as possible. Each unit takes
  /// `bytes`.
  static void pack(std::span<int* const> units, int first, std::size_t bytes, std::vector<move>& moves);

  const model_description& model_;
  std::vector<place> places_;
  bool arranged_ = true;
};

}  // namespace strata::detail
