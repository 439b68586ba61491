#include "strata/core/parse.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "strata/core/fail.hpp"
#include "strata/core/strings.hpp"
#include "strata/core/wording.hpp"

namespace strata::detail {
namespace {

template <class Number>
Number parse_number(std::string_view text, Number least, Number most, std::string_view kind) {
  text = trimmed(text);
  Number value{};
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (problem != std::errc{} || end != text.data() + text.size() || !(value >= least && value <= most))
    fail<usage_error>("{} is not valid; give {} from {} to {}", quote(text), kind, least, most);
  return value;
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

std::int64_t parse_count(std::string_view text, std::int64_t least, std::int64_t most) {
  constexpr std::int64_t kilo = 1024;
  const std::string word = lower_case(trimmed(text));
  if (!word.ends_with('k')) return parse_integer(text, least, most);
  std::int32_t count = 0;
  const char* suffix = &word.back();
  const auto [end, problem] = std::from_chars(word.data(), suffix, count);
  if (problem != std::errc{} || end != suffix || count * kilo < least || count * kilo > most)
    fail<usage_error>("{} is not valid; give a whole number from {} to {}", quote(text), least, most);
  return count * kilo;
}

double parse_seconds(std::string_view text, double least, double most) {
  constexpr std::pair<std::string_view, double> units[] = {
      {"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};
  const std::string word = lower_case(trimmed(text));
  double number = 0;
  const auto [end, problem] = std::from_chars(word.data(), word.data() + word.size(), number);
  for (const auto& [unit, seconds] : units)
    if (problem == std::errc{} && unit == trimmed(std::string_view(word).substr(end - word.data())) &&
        number * seconds >= least && number * seconds <= most)
      return number * seconds;
  fail<usage_error>("{} is not valid; give from {} to {} seconds, as a number or as 30s, 5m or 2h",
                    quote(text), least, most);
}

std::uint64_t parse_bytes(std::string_view text) {
  if (trimmed(text) == "0") return 0;
  const std::size_t digits = std::min(text.size(), text.find_first_not_of("0123456789. "));
  const std::string unit = lower_case(trimmed(text.substr(digits)));
  const std::size_t power =
      unit.empty() ? std::string_view::npos : std::string_view("kmgt").find(unit.front());
  if (power == std::string_view::npos || (unit.size() > 1 && unit.substr(1) != "b" && unit.substr(1) != "ib"))
    fail<usage_error>("{} is not a size; give one with its unit, such as 12G or 512M", quote(text));
  return static_cast<std::uint64_t>(
      std::ldexp(parse_real(text.substr(0, digits), 0, 1e6), 10 * static_cast<int>(power + 1)));
}

int parse_choice(std::string_view text, std::string_view choices) {
  std::string wanted = lower_case(trimmed(text));
  std::ranges::replace(wanted, '_', '-');
  const std::vector<std::string_view> names = split(choices, '|');
  const auto found = std::ranges::find(names, wanted);
  if (found == names.end())
    fail<usage_error>("{} is not a valid choice; choose from {}", quote(text), choices);
  return static_cast<int>(found - names.begin());
}

}  // namespace strata::detail
