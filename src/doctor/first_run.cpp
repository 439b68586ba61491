#include "strata/doctor/first_run.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace strata::detail::doctor {

std::vector<offered_model> models_to_offer(machine pc) {
  constexpr double reading_speed = 8;  // Tokens a second.
  std::erase_if(pc.cards, [&](const graphics_card& card) { return backend_for(card) != pc.backend; });
  std::vector<offered_model> offers{
      {std::string(small_model), "Granite 3.1, a small model to try Strata with, a download of 2.7 GB"}};
  const auto offer = [&](const std::optional<estimate>& choice, std::string_view name) {
    if (!choice || !has_room_for(pc, choice->file)) return;
    const flash_next_file& file = choice->file;
    const bool is_slow = choice->fastest() < reading_speed;
    const std::string cost = pc.downloaded.contains(file.quant)
                                 ? "which is downloaded already"
                                 : fmt::format("a download of {:.0f} GB", file.download() / 1e9);
    offers.insert(
        is_slow ? offers.end() : std::ranges::find(offers, small_model, &offered_model::spec),
        {spec_of(file), fmt::format("Flash-Next {}, {}{}", name, cost, is_slow ? "; slow on this PC" : "")});
  };
  const advice given = advise(pc);
  if (given.choice) offer(given.choice, given.choice->file.quant);
  offer(given.coder, "Coder, for programming");
  return offers;
}

}  // namespace strata::detail::doctor
