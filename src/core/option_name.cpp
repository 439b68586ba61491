#include "strata/core/option_name.hpp"

#include <fmt/core.h>

namespace strata::detail {
namespace {

std::string spell_as_field(std::string_view field, std::string_view value) {
  return value.empty() ? std::string(field) : fmt::format("{} = {}", field, value);
}

option_speller active_speller = spell_as_field;

}  // namespace

std::string option_name(std::string_view field, std::string_view value) {
  return active_speller(field, value);
}

void spell_options_with(option_speller speller) { active_speller = speller; }

}  // namespace strata::detail
