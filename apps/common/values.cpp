#include "common/values.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>

#include "strata/backend/shapes.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/strings.hpp"
#include "strata/core/wording.hpp"
#include "strata/os/variables.hpp"

namespace strata::app {
namespace {

using detail::fail;
using detail::quote;
using detail::trimmed;

template <class Number>
Number parse_number(std::string_view text, Number least, Number most, std::string_view kind) {
  text = trimmed(text);
  Number value{};
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (problem != std::errc{} || end != text.data() + text.size() || !(value >= least && value <= most))
    fail<usage_error>("{} will not do; give {} from {} to {}", quote(text), kind, least, most);
  return value;
}

/// "$NAME", "${NAME}" or "%NAME%".
bool is_variable(std::string_view part) {
  if (part.size() < 2) return false;
  return part.starts_with('$') || part.find("${") != std::string_view::npos ||
         (part.starts_with('%') && part.ends_with('%'));
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; end != std::string_view::npos;
       text.remove_prefix(std::min(text.size(), end + 1))) {
    end = text.find(separator);
    parts.push_back(trimmed(text.substr(0, end)));
  }
  return parts;
}

std::string with_home(const std::string& path) {
  constexpr bool windows = std::filesystem::path::preferred_separator == '\\';
  if (path != "~" && !path.starts_with("~/") && !path.starts_with("~\\")) return path;
  const char* variable = windows ? "USERPROFILE" : "HOME";
  const std::string home = detail::all_variables()[variable];
  if (home.empty())
    detail::fail<usage_error>("{} starts with ~, and {} is not set; give the whole path", detail::quote(path),
                              variable);
  return path == "~" ? home : (std::filesystem::path(home) / path.substr(2)).string();
}

std::string parse_path(const std::string& path) {
  const std::filesystem::path whole = with_home(path);
  std::filesystem::path so_far;
  for (const std::filesystem::path& part : whole) {
    const bool needs_shell = is_variable(part.string()) || (so_far.empty() && part.string().starts_with('~'));
    so_far /= part;
    std::error_code unknown;
    if (needs_shell && !std::filesystem::exists(so_far, unknown))
      fail<usage_error>("{} in {} is not expanded; give the whole path, or start it with ~/",
                        quote(part.string()), quote(path));
  }
  return whole.string();
}

bool is_among(std::string_view word, std::string_view choices) {
  const std::vector<std::string_view> names = split(choices, '|');
  return std::ranges::find(names, word) != names.end();
}

std::int64_t parse_integer(std::string_view text, std::int64_t least, std::int64_t most) {
  return parse_number(text, least, most, "a whole number");
}

double parse_real(std::string_view text, double least, double most) {
  return parse_number(text, least, most, "a number");
}

std::uint64_t parse_bytes(std::string_view text) {
  if (trimmed(text) == "0") return 0;
  const std::size_t digits = std::min(text.size(), text.find_first_not_of("0123456789. "));
  const std::string unit = detail::lower_case(trimmed(text.substr(digits)));
  const std::size_t power =
      unit.empty() ? std::string_view::npos : std::string_view("kmgt").find(unit.front());
  if (power == std::string_view::npos || (unit.size() > 1 && unit.substr(1) != "b" && unit.substr(1) != "ib"))
    fail<usage_error>("{} is not a size; give one with its unit, such as 12G or 512M", quote(text));
  return static_cast<std::uint64_t>(
      std::ldexp(parse_real(text.substr(0, digits), 0, 1e6), 10 * static_cast<int>(power + 1)));
}

int parse_choice(std::string_view text, std::string_view choices) {
  std::string wanted = detail::lower_case(trimmed(text));
  std::ranges::replace(wanted, '_', '-');
  const std::vector<std::string_view> names = split(choices, '|');
  const auto found = std::ranges::find(names, wanted);
  if (found == names.end()) fail<usage_error>("{} is not on offer; choose from {}", quote(text), choices);
  return static_cast<int>(found - names.begin());
}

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
        if (has_value)
          policy.skipping.first_rank = static_cast<int>(parse_integer(value, 1, detail::max_picks));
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
        policy.swapping.first_rank = static_cast<int>(parse_integer(value, 0, detail::max_picks));
        break;
      default:
        if (has_value) fail<usage_error>("exact routing takes no value; write just exact");
    }
  }
  if (policy.swapping.margin < 0)
    policy.swapping = routing::tunable{}.swapping;  // A first rank alone does nothing.
  return policy;
}

}  // namespace strata::app
