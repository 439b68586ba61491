#pragma once

// Small JSON and schema helpers for the reply parser, declared without including nlohmann's large header.

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "strata/text/reply_rules.hpp"

namespace strata::detail {

/// A set of `json_kind` bits.
using json_kinds = unsigned;

namespace json_kind {

inline constexpr json_kinds null = 1;
inline constexpr json_kinds boolean = 2;
inline constexpr json_kinds integer = 4;
inline constexpr json_kinds fraction = 8;  ///< Any other number.
inline constexpr json_kinds string = 16;
inline constexpr json_kinds array = 32;
inline constexpr json_kinds object = 64;
inline constexpr json_kinds number = integer | fraction;
inline constexpr json_kinds any = 127;

}  // namespace json_kind

/// Returns the kind of the JSON value in `text`, or 0 if `text` is not valid JSON.
json_kinds kind_of_json(std::string_view text);

/// Returns a canonical form, so that equal JSON values compare equal as strings. Text that is not JSON, or is
/// nested too deeply, is returned unchanged.
std::string canonical_json(std::string_view text);

/// Escapes `text` for use inside a JSON string. `text` may start or end in the middle of a UTF-8 character.
std::string json_escaped(std::string_view text);
inline std::string json_quoted(std::string_view text) { return '"' + json_escaped(text) + '"'; }
/// Decodes a JSON string literal. Returns an empty string if `quoted` is not one.
std::string json_unquoted(std::string_view quoted);

/// Tracks the bracket depth of streamed JSON, and whether it is inside a string. It does not validate.
class json_scanner {
 public:
  void push(char byte) {
    if (escaped_) {
      escaped_ = false;
    } else if (in_string_) {
      escaped_ = byte == '\\';
      in_string_ = byte != '"';
    } else if (byte == '"') {
      in_string_ = true;
    } else if (byte == '{' || byte == '[') {
      ++depth_;
    } else if ((byte == '}' || byte == ']') && depth_ > 0) {
      --depth_;
    }
  }

  bool in_string() const { return in_string_; }
  std::size_t depth() const { return depth_; }

 private:
  std::size_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

/// The JSON types that a tool's schema allows for each parameter.
struct parameter_kinds {
  std::map<std::string, json_kinds> named;
  json_kinds others = json_kind::any;
  std::vector<std::set<std::string>> required{};  ///< The required names of each alternative of the schema.
};

/// Throws `usage_error` if the tool's schema is not JSON, or exceeds a limit.
parameter_kinds find_parameter_kinds(const callable_tool& tool);

}  // namespace strata::detail
