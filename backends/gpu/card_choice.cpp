#include "gpu/card_choice.hpp"

#include <algorithm>
#include <tuple>

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail::gpu {

void refuse_for_lack_of_vram(std::string_view job) {
  fail("the GPU has too little free memory to {}; close programs that use it, lower {}, {}", job,
       option_name("vram_limit"), use_the_cpu());
}

void refuse_to_pin(std::size_t bytes) {
  fail("the system will not pin {} of RAM for the GPU; lower {}, {}", format_bytes(bytes),
       option_name("ram_limit"), use_the_cpu());
}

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
