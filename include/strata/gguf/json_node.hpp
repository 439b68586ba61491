#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace strata::detail {

/// A value in an untrusted JSON document such as config.json, with checked accessors. An accessor throws,
/// naming the document and the field, if the value has the wrong type, or is absent and has no fallback. Null
/// counts as absent. Returned strings stay valid as long as any node of the document exists.
class json_node {
 public:
  static constexpr std::uint64_t max_bytes = 100'000'000;

  /// `origin` names the document in errors.
  static json_node parse(std::string_view text, std::string origin);
  static json_node read(const std::filesystem::path& path);
  /// Like `read`, but returns an absent node if the file does not exist.
  static json_node read_if_present(const std::filesystem::path& path);

  const std::string& origin() const;
  /// The key of this value, or for a list element the key of its list.
  const std::string& name() const { return name_; }

  bool present() const { return value_ != nullptr; }
  bool is_text() const;
  bool is_list() const;
  /// Whether it is absent, false, zero, or an empty list or object.
  bool is_off() const;

  /// Looks up a field of an object. Every field of an absent node is absent too.
  json_node operator[](std::string_view field) const;
  /// This node if it is present, or else `other`.
  json_node or_else(const json_node& other) const { return present() ? *this : other; }
  /// An object's fields sorted by name, or a list's elements in order. Empty if the node is absent.
  std::vector<json_node> fields() const;
  std::vector<json_node> elements() const;

  std::string_view text() const;
  std::string_view text(std::string_view fallback) const { return present() ? text() : fallback; }
  std::int64_t integer(std::int64_t least, std::int64_t most) const;
  double real(double least, double most) const;
  double positive_real(double fallback) const;
  bool flag(bool fallback) const;

  /// Throws "ORIGIN: NAME must be `expectation`".
  [[noreturn]] void reject(std::string_view expectation) const;

 private:
  struct document;
  json_node(std::shared_ptr<const document> whole, const nlohmann::json* value, std::string name);

  std::shared_ptr<const document> document_;
  const nlohmann::json* value_;
  std::string name_;
};

}  // namespace strata::detail
