#include "strata/serve/field.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"

namespace strata::detail::serve {
namespace {

/// Returns the result of `parse`, or nothing if it throws `usage_error`.
template <class Parse>
auto attempt(Parse parse) -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const usage_error&) {
    return std::nullopt;
  }
}

std::optional<std::int64_t> whole_number(const json& value) {
  if (value.is_number_unsigned() && value.get<std::uint64_t>() >> 63 != 0) return std::nullopt;
  if (value.is_number_integer()) return value.get<std::int64_t>();
  if (!value.is_number_float()) return std::nullopt;
  const auto number = value.get<double>();
  if (number != std::trunc(number) || std::abs(number) > 0x1p53) return std::nullopt;
  return static_cast<std::int64_t>(number);
}

}  // namespace

field::field(const json* value, std::string path)
    : value_(value != nullptr && !value->is_null() ? value : nullptr), path_(std::move(path)) {}

const json& field::value() const {
  static const json nothing;
  return *this ? *value_ : nothing;
}

bool field::is_text() const { return value().is_string(); }
bool field::is_list() const { return value().is_array(); }
bool field::is_object() const { return value().is_object(); }
bool field::is(std::string_view text) const { return is_text() && this->text() == text; }

field field::operator[](std::string_view name) const {
  if (*this && !is_object()) refuse("an object");
  const auto found = value().find(name);
  return {found == value().end() ? nullptr : &*found,
          fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", name)};
}

std::vector<field> field::items() const {
  if (*this && !is_list()) refuse("a list");
  std::vector<field> all;
  for (const json& item : value()) all.emplace_back(item, fmt::format("{}[{}]", path_, all.size()));
  return all;
}

std::vector<std::pair<std::string, field>> field::members() const {
  if (!*this) return {};
  if (!is_object()) refuse("an object");
  std::vector<std::pair<std::string, field>> all;
  for (const auto& [name, member] : value_->get_ref<const json::object_t&>())
    all.emplace_back(name, field(member, fmt::format("{}{}{:.80}", path_, path_.empty() ? "" : ".", name)));
  return all;
}

const std::string& field::text() const {
  if (!is_text()) refuse("a string");
  return value_->get_ref<const std::string&>();
}

std::string field::text_or(std::string_view fallback) const { return *this ? text() : std::string(fallback); }

std::string field::object_text() const {
  if (!is_object()) refuse("an object");
  return text_of(*value_);
}

std::vector<token_id> field::tokens(std::size_t vocabulary, token_id least) const {
  if (!is_list()) refuse("a list of token ids");
  std::vector<token_id> ids;
  for (const json& item : *value_) {
    const std::optional<std::int64_t> id = whole_number(item);
    if (!id || *id < least || std::cmp_greater_equal(*id, vocabulary))
      field(item, fmt::format("{}[{}]", path_, ids.size()))
          .refuse(fmt::format("a token id from 0 to {}", vocabulary - 1));
    ids.push_back(static_cast<token_id>(*id));
  }
  return ids;
}

std::optional<bool> field::flag() const {
  if (!*this) return std::nullopt;
  if (value_->is_boolean()) return value_->get<bool>();
  if (*value_ == 0 || *value_ == 1) return *value_ == 1;
  const auto spelt =
      is_text() ? attempt([&] { return parse_choice(text(), "false|true|off|on|0|1"); }) : std::nullopt;
  if (!spelt) refuse("true or false");
  return *spelt % 2 == 1;
}

std::optional<double> field::real(double least, double most) const {
  if (!*this) return std::nullopt;
  std::optional<double> number;
  if (value_->is_number()) number = value_->get<double>();
  if (is_text()) number = attempt([&] { return parse_real(text(), least, most); });
  if (!number || *number < least || *number > most)
    refuse(fmt::format("a number from {} to {}", least, most));
  return number;
}

std::optional<std::int64_t> field::integer(std::int64_t least, std::int64_t most) const {
  if (!*this) return std::nullopt;
  const std::optional<std::int64_t> number =
      is_text() ? attempt([&] { return parse_integer(text(), least, most); }) : whole_number(*value_);
  if (!number || *number < least || *number > most)
    refuse(fmt::format("a whole number from {} to {}", least, most));
  return number;
}

std::optional<int> field::choice(std::string_view choices) const {
  if (!*this) return std::nullopt;
  std::string as_flags(choices);  // `parse_choice` expects choices spelt with '-', where JSON has '_'.
  std::replace(as_flags.begin(), as_flags.end(), '_', '-');
  const auto index = is_text() ? attempt([&] { return parse_choice(text(), as_flags); }) : std::nullopt;
  if (!index) refuse(fmt::format("one of {}", choices));
  return index;
}

void field::refuse(std::string_view wanted) const {
  const std::string held = !*this        ? "missing"
                           : is_list()   ? "a list"
                           : is_object() ? "an object"
                           : is_text()   ? text_of(fmt::format("{:.60}", text()))
                                         : text_of(*value_);
  fail<usage_error>("{} is {}; give {}", path_.empty() ? "the value" : path_, held, wanted);
}

std::string text_of(const json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

}  // namespace strata::detail::serve
