#include "gpu/card_choice.hpp"

#include <algorithm>
#include <tuple>

#include "strata/core/fail.hpp"

namespace strata::detail::gpu {

int choose_card(std::span<const vendor::listed_card> cards, int wanted) {
  if (cards.empty()) fail<no_usable_card>("the driver finds no graphics card; check that it is plugged in");
  if (wanted == best_card) {
    // An integrated GPU is often listed first, and reports system RAM as its memory, so discrete GPUs are
    // preferred.
    const auto merit = [](const vendor::listed_card& card) {
      return std::tuple(card.problem.empty(), !card.is_integrated, card.total_bytes);
    };
    wanted = static_cast<int>(std::ranges::max_element(cards, {}, merit) - cards.begin());
  }
  if (wanted < 0 || wanted >= std::ssize(cards))
    fail<no_usable_card>(
        "there is no GPU {}, as the driver finds {}; choose one that it finds, counting from 0", wanted,
        cards.size());
  if (!cards[wanted].problem.empty()) throw no_usable_card(cards[wanted].problem);
  return wanted;
}

}  // namespace strata::detail::gpu
