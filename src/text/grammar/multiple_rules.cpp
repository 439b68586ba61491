// The grammar rule for JSON Schema's `multipleOf`. Numbers are held as integers, in units of the last decimal
// place, so the arithmetic is exact.

#include <algorithm>
#include <numeric>

#include "value_rules.hpp"

namespace strata::detail {
namespace {

constexpr int max_decimals = 12;

constexpr std::int64_t power_of_ten(int exponent) {
  return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1);
}

/// An exclusive upper bound on every magnitude here, in units.
constexpr std::int64_t too_many_units = power_of_ten(18);

int decimals_of(const std::string& decimal) {
  const std::size_t point = decimal.find('.');
  return point == std::string::npos ? 0 : static_cast<int>(decimal.size() - point - 1);
}

struct rounded_down {
  std::int64_t units = 0;
  bool exact = true;
};

rounded_down in_units(std::string decimal, int decimals) {
  const bool negative = std::erase(decimal, '-') > 0;
  const std::size_t kept = std::min(decimal.find('.'), decimal.size()) + decimals;
  std::erase(decimal, '.');
  decimal.resize(std::max(decimal.size(), kept), '0');
  rounded_down result{.exact = decimal.find_first_not_of('0', kept) == std::string::npos};
  for (const char digit : decimal.substr(0, kept))
    result.units = std::min(result.units, too_many_units / 10) * 10 + (digit - '0');
  if (negative) result.units = -result.units - (result.exact ? 0 : 1);
  return result;
}

constexpr std::string_view alphabet = "0123456789.";

/// A DFA for the unsigned numbers from `low` to `high` units that are multiples of `step` units. A state
/// packs the digits so far, as an integer, above four bits for the position reached in the number.
class multiples final : public computed_language {
 public:
  multiples(std::int64_t low, std::int64_t high, std::int64_t step, int decimals, bool integer)
      : low_(low), high_(high), step_(step), decimals_(decimals), integer_(integer) {}

  bool has_any(std::int64_t first, std::int64_t last) const {
    last = std::min(last, high_);
    return last >= 0 && last - last % step_ >= std::max(first, low_);
  }

  std::optional<std::uint64_t> next(std::uint64_t state, std::size_t letter) const override {
    const char byte = alphabet[letter];
    std::int64_t digits = digits_of(state);
    int place = place_of(state);
    if (byte == '.') {
      if (place != whole || integer_) return std::nullopt;
      place = after_point;
    } else {
      const bool after_leading_zero = place == whole && digits == 0;
      if (after_leading_zero || place == after_point + decimals_ || digits > high_ / 10) return std::nullopt;
      digits = digits * 10 + (byte - '0');
      place = place < after_point ? whole : place + 1;
    }
    if (!can_complete(digits, place)) return std::nullopt;
    return static_cast<std::uint64_t>(digits) << place_bits | static_cast<unsigned>(place);
  }

  bool accepts(std::uint64_t state) const override {
    const int place = place_of(state);
    if (place == start || place == after_point) return false;
    const std::int64_t units = digits_of(state) * units_of_last_digit(place);
    return has_any(units, units);
  }

 private:
  /// Positions in a number: before any digit, in the integer part, and just after the decimal point. After n
  /// decimals the position is `after_point + n`.
  static constexpr int start = 0, whole = 1, after_point = 2;
  static constexpr int place_bits = 4;

  static std::int64_t digits_of(std::uint64_t state) {
    return static_cast<std::int64_t>(state >> place_bits);
  }
  static int place_of(std::uint64_t state) { return static_cast<int>(state % (1U << place_bits)); }

  std::int64_t units_of_last_digit(int place) const {
    return power_of_ten(decimals_ - std::max(place - after_point, 0));
  }

  bool can_complete(std::int64_t digits, int place) const {
    // Each iteration tries the completions that have one more digit before the decimal point.
    for (std::int64_t size = units_of_last_digit(place); digits <= high_ / size; size *= 10) {
      if (has_any(digits * size, (digits + 1) * size - 1)) return true;
      if (place != whole || digits == 0) break;
    }
    return false;
  }

  std::int64_t low_, high_, step_;
  int decimals_;
  bool integer_;
};

}  // namespace

std::optional<rule> multiples_rule(grammar& g, const std::optional<number_bound>& low,
                                   const std::optional<number_bound>& high, bool integer,
                                   const std::vector<std::string>& steps) {
  int decimals = integer ? 0 : 2;  // Allow at least two decimals: a model may generate 10.0 or 0.50.
  for (const std::string& each : steps) decimals = std::max(decimals, decimals_of(each));
  if (decimals > max_decimals) return std::nullopt;
  const std::int64_t most = (integer ? too_many_units : power_of_ten(15)) - 1;

  std::int64_t step = integer ? power_of_ten(decimals) : 1;
  for (const std::string& each : steps) {
    const std::int64_t units = in_units(each, decimals).units;
    if (units <= 0 || step / std::gcd(step, units) > most / units) return std::nullopt;
    step = std::lcm(step, units);
  }

  std::int64_t first = -most, last = most;
  if (low) {
    const rounded_down bound = in_units(low->decimal, decimals);
    first = std::max(first, bound.units + (bound.exact && low->inclusive ? 0 : 1));
  }
  if (high) {
    const rounded_down bound = in_units(high->decimal, decimals);
    last = std::min(last, bound.units - (bound.exact && !high->inclusive ? 1 : 0));
  }
  std::vector<rule> letters;
  for (const char byte : alphabet) letters.push_back(g.literal({&byte, 1}));
  const auto magnitudes = [&](std::int64_t least, std::int64_t greatest) {
    const auto language = std::make_shared<multiples>(least, greatest, step, decimals, integer);
    return language->has_any(0, most) ? g.computed(language, letters) : grammar::nothing;
  };
  return g.choice({magnitudes(first, last),
                   g.sequence({g.literal("-"), magnitudes(std::max<std::int64_t>(-last, 1), -first)})});
}

}  // namespace strata::detail
