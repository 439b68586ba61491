#include "strata/quant/format.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <string>

namespace strata::detail {
namespace {

std::string upper_case(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(), [](unsigned char c) { return std::toupper(c); });
  return result;
}

const std::map<weight_format, std::string>& names() {
#define STRATA_ENTRY(name, id, weights, bytes) {weight_format::name, upper_case(#name)},
  static const std::map<weight_format, std::string> table{STRATA_FORMATS(STRATA_ENTRY)};
#undef STRATA_ENTRY
  return table;
}

}  // namespace

std::string_view name_of(weight_format format) { return names().at(format); }

std::optional<weight_format> format_named(std::string_view name) {
  const std::string wanted = upper_case(name);
  for (const auto& [format, spelling] : names())
    if (spelling == wanted) return format;
  return std::nullopt;
}

std::optional<weight_format> format_with_id(std::uint32_t id) {
  for (const weight_format format : all_formats)
    if (static_cast<std::uint32_t>(format) == id) return format;
  return std::nullopt;
}

}  // namespace strata::detail
