#include "strata/gguf/metadata.hpp"

#include <array>
#include <utility>

#include "strata/core/fail.hpp"

namespace strata::detail {
namespace {

constexpr std::array<std::string_view, std::variant_size_v<metadata_value>> kind_names{
    "a flag",         "an integer", "a number", "a text", "a list of integers", "a list of numbers",
    "a list of texts"};

const metadata_value& lookup(const metadata& keys, std::string_view key) {
  const auto found = keys.all().find(key);
  if (found == keys.all().end())
    fail("{} lacks the key {}; convert the model again with a current converter", keys.origin(), key);
  return found->second;
}

template <class T>
const T& value_of(const metadata& keys, std::string_view key) {
  const metadata_value& value = lookup(keys, key);
  if (const T* typed = std::get_if<T>(&value)) return *typed;
  fail("{} has {} under the key {}, where {} belongs; convert the model again with a current converter",
       keys.origin(), kind_names.at(value.index()), key, kind_names.at(metadata_value(T{}).index()));
}

}  // namespace

metadata::metadata(std::string origin, entries values)
    : origin_(std::move(origin)), values_(std::move(values)) {}

bool metadata::flag(std::string_view key, bool fallback) const {
  return contains(key) ? value_of<bool>(*this, key) : fallback;
}

std::int64_t metadata::integer(std::string_view key) const { return value_of<std::int64_t>(*this, key); }

std::int64_t metadata::integer(std::string_view key, std::int64_t fallback) const {
  return contains(key) ? integer(key) : fallback;
}

double metadata::real(std::string_view key) const {
  if (const auto* whole = std::get_if<std::int64_t>(&lookup(*this, key))) return static_cast<double>(*whole);
  return value_of<double>(*this, key);
}

double metadata::real(std::string_view key, double fallback) const {
  return contains(key) ? real(key) : fallback;
}

std::string_view metadata::text(std::string_view key) const { return value_of<std::string>(*this, key); }

std::string_view metadata::text(std::string_view key, std::string_view fallback) const {
  return contains(key) ? text(key) : fallback;
}

std::span<const std::int64_t> metadata::integers(std::string_view key) const {
  return value_of<std::vector<std::int64_t>>(*this, key);
}

std::span<const double> metadata::reals(std::string_view key) const {
  return value_of<std::vector<double>>(*this, key);
}

std::span<const std::string> metadata::texts(std::string_view key) const {
  return value_of<std::vector<std::string>>(*this, key);
}

}  // namespace strata::detail
