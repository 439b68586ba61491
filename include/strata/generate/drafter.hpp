#pragma once

#include <array>

#include "strata/generate/model_runner.hpp"

namespace strata::detail {

/// What followed the last time that a text ended as it does now.
struct repetition {
  int matched = 0;  ///< Tokens that agree, up to `longest_match`.
  std::span<const token_id> continuation;
};

inline constexpr int shortest_match = 3;
inline constexpr int longest_match = 24;

/// The latest of the longest matches, or none if all are below `shortest_match`.
repetition find_repetition(std::span<const token_id> text);

/// Learns how a window's time grows with its rows.
class window_costs {
 public:
  void observe(int rows, double seconds, int tokens);
  /// The tokens that could be had in the time that one more row takes. A draft must promise more.
  double row_price() const;

 private:
  // Fading sums for a straight line through (rows, seconds).
  double count_ = 0, rows_ = 0, rows_squared_ = 0, seconds_ = 0, product_ = 0, tokens_ = 0;
};

/// Fills a window with guesses, from the draft layer and from repetitions in the text, for as long as they
/// are worth their rows. Guesses change speed and nothing else.
class drafter {
 public:
  explicit drafter(model_runner& runner);

  /// `text` ends with the token that the model has yet to read. Gives that token and its drafts.
  std::span<const token_id> propose(std::span<const token_id> text, int most_rows);
  /// Learns from how the last proposal went.
  void observe(int accepted_rows, double seconds);

 private:
  /// How often one kind of guess was right, once those before it were.
  struct record {
    double right, tried;
    double rate() const { return right / tried; }
  };

  model_runner& runner_;
  window_costs costs_;
  std::array<record, 10> by_confidence_{};
  std::array<record, 4> by_match_{};
  std::vector<token_id> window_;
  std::vector<record*> sources_;  ///< Of each draft.
  int proposals_ = 0;
};

}  // namespace strata::detail
