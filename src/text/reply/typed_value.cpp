#include "typed_value.hpp"

#include <algorithm>
#include <cctype>

#include "json_repair.hpp"
#include "strata/core/strings.hpp"
#include "strata/core/wording.hpp"

namespace strata::detail {
namespace {

/// Converts spellings such as `TRUE`, `+5`, `.5` and `5.` to JSON's. Returns an empty string for other text.
std::string repaired_scalar(std::string_view text) {
  std::string word = lower_case(std::string(text.substr(text.starts_with('+') ? 1 : 0)));
  if (word.ends_with('.')) word.pop_back();
  if (word.starts_with('.') || word.starts_with("-.")) word.insert(word.find('.'), 1, '0');
  return (kind_of_json(word) & (json_kind::null | json_kind::boolean | json_kind::number)) != 0 ? word : "";
}

/// Parses `text` as leniently as `kinds` permits. Returns an empty string if it is no value.
std::string parsed(std::string_view text, json_kinds kinds) {
  text = trimmed(text);
  std::string json = repaired_json(text);
  if (!json.empty() || (kinds & json_kind::string) != 0) return json;
  return text.starts_with('[') && (kinds & json_kind::array) != 0 ? list_of_words(text)
                                                                  : repaired_scalar(text);
}

/// Whether `text` is digits and dots, as in `007` or `1.2.3`.
bool is_numeral(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return std::isdigit(byte) != 0 || byte == '.'; });
}

}  // namespace

std::string typed_value(std::string_view text, json_kinds kinds) {
  const std::string json = parsed(text, kinds);
  if (json.empty()) return json_quoted(text);
  if ((kinds & json_kind::string) == 0) return retyped_json(json, kinds);
  // The schema allows a string here. So a Python literal is converted only if it is a list or a dict, and the
  // schema explicitly allows that type.
  json_kinds others = kinds & ~json_kind::string;
  if (json != text) others &= kinds == json_kind::any ? 0 : json_kind::array | json_kind::object;
  const bool converts = text == trimmed(text) && !text.starts_with('(') && (kind_of_json(json) & others) != 0;
  return converts ? json : json_quoted(text);
}

std::string retyped_json(std::string_view json, json_kinds kinds) {
  const json_kinds kind = kind_of_json(json);
  if ((kind & kinds) != 0) return std::string(json);
  std::string value =
      parsed(kind == json_kind::string ? json_unquoted(json) : json, kinds & ~json_kind::string);
  if ((kind_of_json(value) & kinds) != 0) return value;
  const bool is_scalar = (kind & (json_kind::boolean | json_kind::number)) != 0 || is_numeral(json);
  return is_scalar && (kinds & json_kind::string) != 0 ? json_quoted(json) : std::string(json);
}

}  // namespace strata::detail
