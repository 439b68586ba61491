#include "notation_reader.hpp"

#include <algorithm>
#include <charconv>

#include "../unicode.hpp"
#include "left_recursion.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/strings.hpp"

namespace strata::detail {

notation_reader::notation_reader(character_rules& characters, std::string_view text)
    : characters_(characters), g_(characters.target()), text_(without_byte_order_mark(text)), rest_(text_) {}

bool notation_reader::skip(std::string_view text) {
  if (!rest_.starts_with(text)) return false;
  rest_.remove_prefix(text.size());
  return true;
}

bool notation_reader::next_is_among(std::string_view bytes) const {
  return !rest_.empty() && bytes.find(rest_.front()) != std::string_view::npos;
}

void notation_reader::refuse_at(std::size_t offset, std::string_view cause, std::string_view cure) const {
  const std::string_view before = text_.substr(0, offset);
  fail<usage_error>("the grammar has {} at line {}, column {}; {}", cause,
                    std::ranges::count(before, '\n') + 1,
                    count_characters(before.substr(before.rfind('\n') + 1)) + 1, cure);
}

void notation_reader::check_depth(std::size_t offset, int depth) const {
  if (depth == max_depth)
    refuse_at(offset, fmt::format("groups nested more than {} deep", max_depth), "give some of them names");
}

std::string_view notation_reader::read_name(std::string_view letters) {
  const std::string_view name = rest_.substr(0, rest_.find_first_not_of(letters));
  if (name.empty()) refuse_at(place(), "an unexpected character", "remove it, or put it in double quotes");
  rest_.remove_prefix(name.size());
  return name;
}

notation_reader::named_rule& notation_reader::rule_named(std::string_view name) {
  const auto [entry, is_new] = names_.try_emplace(name);
  if (is_new) entry->second = {g_.declare(), static_cast<std::size_t>(name.data() - text_.data())};
  return entry->second;
}

std::uint64_t notation_reader::read_count() {
  constexpr std::uint64_t max_count = 100'000;
  std::uint64_t count = 0;
  const auto [end, problem] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), count);
  if (problem != std::errc() || count > max_count)
    refuse_at(place(), "a bad count", fmt::format("give a number from 0 to {}", max_count));
  rest_.remove_prefix(end - rest_.data());
  return count;
}

std::int32_t notation_reader::read_character(std::size_t start) {
  if (rest_.empty()) refuse_at(start, "a string or class without its end", "close it");
  const character next = first_character(rest_);
  if (!next.valid()) refuse_at(place(), "a byte that is not UTF-8", "write it as an escape");
  rest_.remove_prefix(next.size);
  return next.code;
}

std::int32_t notation_reader::read_escape(std::size_t start, std::size_t escape) {
  switch (const std::int32_t letter = read_character(start)) {
    case 'x':
      return read_code(2, escape);
    case 'u':
      return read_code(4, escape);
    case 'U':
      return read_code(8, escape);
    case 't':
      return '\t';
    case 'r':
      return '\r';
    case 'n':
      return '\n';
    default:
      return letter;
  }
}

std::int32_t notation_reader::read_code(std::size_t digits, std::size_t escape) {
  const std::string_view text = rest_.substr(0, digits);
  std::uint32_t code = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), code, 16).ptr;
  if (static_cast<std::size_t>(end - text.data()) != digits || code > 0x10FFFF)
    refuse_at(escape, "a bad escape", fmt::format("give a code point in {} hexadecimal digits", digits));
  rest_.remove_prefix(digits);
  return static_cast<std::int32_t>(code);
}

std::optional<rule> notation_reader::finish(std::string_view name) {
  for (const auto& [used, entry] : names_)
    if (!entry.is_defined)
      refuse_at(entry.place, fmt::format("the undefined rule \"{:.60}\"", used), "define it");
  std::vector<rule> cycle = find_left_recursion(g_, g_.declare());
  std::ranges::sort(cycle);
  for (const auto& [used, entry] : names_)
    if (std::ranges::binary_search(cycle, entry.id))
      refuse_at(entry.place, fmt::format("left recursion in the rule \"{:.60}\"", used),
                "use * or + instead");
  const auto found = names_.find(name);
  return found == names_.end() ? std::nullopt : std::optional(found->second.id);
}

}  // namespace strata::detail
