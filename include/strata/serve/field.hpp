#pragma once

#include <cstdint>
#include <limits>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "strata/core/ids.hpp"

namespace strata::detail::serve {

using json = nlohmann::ordered_json;

/// A checked view of one value in a request's JSON, with its path for error messages. A field is empty if the
/// value is missing or null. Reading it as the wrong type throws a `usage_error` that names the path. The
/// JSON must outlive the field.
class field {
 public:
  field() = default;
  explicit field(const json& value, std::string path = "") : field(&value, std::move(path)) {}

  explicit operator bool() const { return value_ != nullptr; }
  bool is_text() const;
  bool is_list() const;
  bool is_object() const;
  /// Whether the value is a string equal to `text`.
  bool is(std::string_view text) const;

  /// A member of an object. Every member of an empty field is empty.
  field operator[](std::string_view name) const;
  /// This field or, if it is empty, `other`.
  field otherwise(const field& other) const { return *this ? *this : other; }

  /// The items of a list, and the members of an object. An empty field has none.
  std::vector<field> items() const;
  std::vector<std::pair<std::string, field>> members() const;

  const std::string& text() const;
  std::string text_or(std::string_view fallback) const;
  /// The value, which must be an object, as JSON text.
  std::string object_text() const;
  /// The value as a list of token ids, each of which must be less than `vocabulary` and at least `least`.
  std::vector<token_id> tokens(std::size_t vocabulary, token_id least = 0) const;

  /// These four return nothing for an empty field. They also accept a string that spells the value, as "0.5"
  /// does. A flag may be 0 or 1.
  std::optional<bool> flag() const;
  std::optional<double> real(double least = -1e30, double most = 1e30) const;
  std::optional<std::int64_t> integer(std::int64_t least = std::numeric_limits<std::int64_t>::min(),
                                      std::int64_t most = std::numeric_limits<std::int64_t>::max()) const;
  /// The index of the value among `choices`, which are separated by '|'.
  std::optional<int> choice(std::string_view choices) const;

  /// Throws a `usage_error` that reads "PATH is VALUE; give WANTED".
  [[noreturn]] void refuse(std::string_view wanted) const;

  /// The JSON value, which is null if the field is empty.
  const json& value() const;

 private:
  field(const json* value, std::string path);

  const json* value_ = nullptr;
  std::string path_;
};

/// Compact JSON text. Bytes that are not valid UTF-8 become U+FFFD.
std::string text_of(const json& value);

}  // namespace strata::detail::serve
