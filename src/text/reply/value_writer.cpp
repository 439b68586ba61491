#include "value_writer.hpp"

#include <utility>

#include "json_repair.hpp"
#include "strata/core/strings.hpp"

namespace strata::detail {
namespace {

/// Converts the raw text of a parameter to JSON. The text becomes a string, unless it parses as
/// another type that `kinds` allows. Python literals are accepted too, because some chat templates print
/// values that way and their models imitate it.
std::string typed_value(std::string_view text, json_kinds kinds) {
  std::string repaired = repaired_json(trimmed(text));
  if (repaired.empty() && (kinds & (json_kind::array | json_kind::string)) == json_kind::array)
    repaired = list_of_words(trimmed(text));
  if (repaired.empty()) return json_quoted(text);
  if ((kinds & json_kind::string) == 0) {
    const std::string unquoted = repaired_json(json_unquoted(repaired));
    return (kind_of_json(unquoted) & kinds) != 0 ? unquoted : repaired;
  }
  // The schema allows a string here. So a Python literal is converted only if it is a list or a dict, and the
  // schema explicitly allows that type.
  json_kinds others = kinds & ~json_kind::string;
  if (repaired != text) others &= kinds == json_kind::any ? 0 : json_kind::array | json_kind::object;
  const bool converts =
      text == trimmed(text) && !text.starts_with('(') && (kind_of_json(repaired) & others) != 0;
  return converts ? repaired : json_quoted(text);
}

}  // namespace

void value_writer::add(std::string_view text) {
  if (text.empty()) return;
  held_ += text;
  if (!streaming_ && is_surely_string()) {
    streaming_ = true;
    listener_->add_arguments("\"");
  }
  if (streaming_) listener_->add_arguments(json_escaped(std::exchange(held_, {})));
}

void value_writer::end() { listener_->add_arguments(streaming_ ? "\"" : typed_value(held_, kinds_)); }

bool value_writer::is_surely_string() const {
  constexpr std::size_t longest_scalar = 64;
  if (kinds_ == json_kind::string) return true;
  if ((kinds_ & json_kind::string) == 0 || held_.size() <= longest_scalar) return false;
  return !(held_.front() == '[' && (kinds_ & json_kind::array) != 0) &&
         !(held_.front() == '{' && (kinds_ & json_kind::object) != 0);
}

}  // namespace strata::detail
