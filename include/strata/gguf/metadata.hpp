#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace strata::detail {

/// The value of a GGUF key. Integers of every width are widened to int64, and floats to double.
using metadata_value = std::variant<bool, std::int64_t, double, std::string, std::vector<std::int64_t>,
                                    std::vector<double>, std::vector<std::string>>;

/// A GGUF's key-value metadata. A getter throws, naming the file and the key, if the key holds another type,
/// or if it is missing and there is no fallback.
class metadata {
 public:
  using entries = std::map<std::string, metadata_value, std::less<>>;

  metadata() = default;
  /// `origin` is the file's name, for error messages.
  metadata(std::string origin, entries values);

  const std::string& origin() const { return origin_; }
  const entries& all() const { return values_; }
  bool contains(std::string_view key) const { return values_.contains(key); }

  bool flag(std::string_view key, bool fallback) const;
  std::int64_t integer(std::string_view key) const;
  std::int64_t integer(std::string_view key, std::int64_t fallback) const;
  double real(std::string_view key) const;
  double real(std::string_view key, double fallback) const;
  std::string_view text(std::string_view key) const;
  std::string_view text(std::string_view key, std::string_view fallback) const;
  /// An array of booleans reads as zeros and ones.
  std::span<const std::int64_t> integers(std::string_view key) const;
  std::span<const double> reals(std::string_view key) const;
  std::span<const std::string> texts(std::string_view key) const;

 private:
  std::string origin_;
  entries values_;
};

}  // namespace strata::detail
