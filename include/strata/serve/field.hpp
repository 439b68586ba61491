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

/// A place in a request's JSON, which may be empty; null counts as empty. Asking it for what it does not hold
/// throws a `usage_error` that names the place. The JSON must outlive it.
class field {
 public:
  field() = default;
  explicit field(const json& value, std::string path = "") : field(&value, std::move(path)) {}

  explicit operator bool() const { return value_ != nullptr; }
  bool is_text() const;
  bool is_list() const;
  bool is_object() const;
  /// Whether it is this string.
  bool is(std::string_view text) const;

  /// A member of an object. An empty place has only empty members.
  field operator[](std::string_view name) const;
  /// This place, unless it is empty.
  field otherwise(const field& other) const { return *this ? *this : other; }

  /// An empty place has none. So with `members`.
  std::vector<field> items() const;
  std::vector<std::pair<std::string, field>> members() const;

  const std::string& text() const;
  std::string text_or(std::string_view fallback) const;
  /// An object, as JSON.
  std::string object_text() const;
  /// A list of ids below `vocabulary`.
  std::vector<token_id> tokens(std::size_t vocabulary) const;

  /// These four give nothing for an empty place, and also read a string that spells a value.
  std::optional<bool> flag() const;
  std::optional<double> real(double least = -1e30, double most = 1e30) const;
  std::optional<std::int64_t> integer(std::int64_t least = std::numeric_limits<std::int64_t>::min(),
                                      std::int64_t most = std::numeric_limits<std::int64_t>::max()) const;
  /// The index of one of `choices`, which are joined by '|'.
  std::optional<int> choice(std::string_view choices) const;

  /// "PLACE is WHAT IT HOLDS; give `wanted`".
  [[noreturn]] void refuse(std::string_view wanted) const;

  /// What it holds; null if it is empty.
  const json& value() const;

 private:
  field(const json* value, std::string path);

  const json* value_ = nullptr;
  std::string path_;
};

/// Compact, with any bytes that are not UTF-8 mended.
std::string text_of(const json& value);

}  // namespace strata::detail::serve
