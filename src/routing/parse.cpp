#include "strata/routing/parse.hpp"

#include "strata/core/fail.hpp"
#include "strata/core/ids.hpp"
#include "strata/core/parse.hpp"

namespace strata::detail {

routing::tunable parse_routing(std::string_view text) {
  enum : int { exact, tail_skip, prior, resident, resident_from };
  routing::tunable policy;
  for (const std::string_view part : split(text, ',')) {
    const std::size_t colon = part.find(':');
    const bool has_value = colon != std::string_view::npos;
    const std::string_view value = has_value ? part.substr(colon + 1) : "";
    switch (parse_choice(part.substr(0, colon), "exact|tail-skip|prior|resident|resident-from")) {
      case tail_skip:
        policy.skipping = {};
        if (has_value) policy.skipping.first_rank = static_cast<int>(parse_integer(value, 1, max_top_k));
        break;
      case prior:
        policy.scoring = {};
        if (has_value) policy.scoring.bonus = static_cast<float>(parse_real(value, 0, 100));
        break;
      case resident:
        policy.swapping.margin =
            has_value ? static_cast<float>(parse_real(value, 0, 100)) : routing::resident{}.margin;
        break;
      case resident_from:
        policy.swapping.first_rank = static_cast<int>(parse_integer(value, 0, max_top_k));
        break;
      default:
        if (has_value) fail<usage_error>("exact routing takes no value; write just exact");
    }
  }
  if (policy.swapping.margin < 0)
    policy.swapping = routing::tunable{}.swapping;  // resident-from needs resident.
  return policy;
}

}  // namespace strata::detail
