// Grammar rules for JSON numbers, with or without a minimum and a maximum.

#include <algorithm>

#include "value_rules.hpp"

namespace strata::detail {
namespace {

constexpr std::size_t max_digits = 20;
/// Decimals of up to this many digits remain distinct as doubles, so a value cannot round onto an exclusive
/// bound when the client parses it.
constexpr std::size_t exact_digits = 15;

/// The absolute value of a bound, as decimal digits.
struct magnitude {
  std::string digits = "0";
  std::size_t whole = 1;  ///< The number of digits before the decimal point.
  bool inclusive = true;

  int digit(std::size_t at) const {
    return at < digits.size() ? static_cast<unsigned char>(digits[at]) : '0';
  }
  bool has_more(std::size_t at) const { return digits.find_first_not_of('0', at) != std::string::npos; }
};

magnitude magnitude_of(const number_bound& bound) {
  std::string digits = bound.decimal;
  std::erase(digits, '-');
  const std::size_t whole = std::min(digits.find('.'), digits.size());
  std::erase(digits, '.');
  return {digits, whole, bound.inclusive};
}

bool is_negative(const number_bound& bound) {
  return bound.decimal.starts_with('-') && magnitude_of(bound).has_more(0);
}

/// Builds the rule for the numbers between two magnitudes that have `whole` digits before the decimal point,
/// one digit at a time. A bound is passed down the recursion only while the digits so far equal the bound's
/// own; after that it can no longer be violated.
struct digit_writer {
  grammar& g;
  std::size_t whole;
  std::size_t decimals;

  rule from(std::size_t at, const magnitude* low, const magnitude* high) const {
    const bool may_end = at >= whole && (low == nullptr || (low->inclusive && !low->has_more(at))) &&
                         (high == nullptr || high->inclusive || high->has_more(at));
    const rule more = at < whole + decimals ? next_digit(at, low, high) : grammar::nothing;
    return g.choice({may_end ? grammar::empty : grammar::nothing,
                     g.sequence({at == whole ? g.literal(".") : grammar::empty, more})});
  }

  rule next_digit(std::size_t at, const magnitude* low, const magnitude* high) const {
    int first = low != nullptr ? low->digit(at) : '0' + (at == 0 && whole > 1 ? 1 : 0);
    int last = high != nullptr ? high->digit(at) : '9';
    const auto then = [&](int least, int most, rule rest) {
      return g.sequence({g.bytes(bytes_from(least, most)), rest});
    };
    if (first > last) return grammar::nothing;
    if (first == last) return then(first, last, from(at + 1, low, high));
    std::vector<rule> ways;
    if (low != nullptr) {
      ways.push_back(then(first, first, from(at + 1, low, nullptr)));
      ++first;
    }
    if (high != nullptr) {
      ways.push_back(then(last, last, from(at + 1, nullptr, high)));
      --last;
    }
    ways.push_back(then(first, last, freely_from(at + 1)));
    return g.choice(std::move(ways));
  }

  rule freely_from(std::size_t at) const {
    const rule digit = g.bytes(bytes_from('0', '9'));
    if (at > whole) return g.repeat(digit, 0, whole + decimals - at);
    return g.sequence({g.repeat(digit, whole - at, whole - at),
                       g.optional(g.sequence({g.literal("."), g.repeat(digit, 1, decimals)}))});
  }
};

rule magnitudes(grammar& g, const magnitude& low, const std::optional<magnitude>& high, bool integer) {
  const std::size_t longest = std::max(max_digits, low.whole + 1);
  const std::size_t needed =
      1 + std::max(low.digits.size() - low.whole, high ? high->digits.size() - high->whole : 0);
  std::vector<rule> lengths;
  for (std::size_t whole = low.whole; whole <= std::min(longest, high ? high->whole : longest); ++whole) {
    const std::size_t decimals = integer ? 0 : std::max(needed, exact_digits - std::min(whole, exact_digits));
    lengths.push_back(digit_writer{g, whole, decimals}.from(0, whole == low.whole ? &low : nullptr,
                                                            high && whole == high->whole ? &*high : nullptr));
  }
  return g.choice(std::move(lengths));
}

rule any_number(grammar& g, bool integer) {
  const rule digit = g.bytes(bytes_from('0', '9'));
  const rule positive = g.sequence({g.bytes(bytes_from('1', '9')), g.repeat(digit, 0, max_digits - 1)});
  const rule whole = g.sequence({g.optional(g.literal("-")), g.choice({g.literal("0"), positive})});
  if (integer) return whole;
  const rule fraction = g.sequence({g.literal("."), g.repeat(digit, 1, max_digits)});
  const rule exponent =
      g.sequence({g.bytes(bytes_in("eE")), g.optional(g.bytes(bytes_in("+-"))), g.repeat(digit, 1, 2)});
  return g.sequence({whole, g.optional(fraction), g.optional(exponent)});
}

}  // namespace

rule number_rule(grammar& g, const std::optional<number_bound>& low, const std::optional<number_bound>& high,
                 bool integer) {
  if (!low && !high) return any_number(g, integer);
  const auto unsigned_bound = [](const std::optional<number_bound>& bound) {
    return bound ? std::optional(magnitude_of(*bound)) : std::nullopt;
  };
  std::vector<rule> signs;
  if (!high || !is_negative(*high)) {
    const magnitude least = low && !is_negative(*low) ? magnitude_of(*low) : magnitude{};
    signs.push_back(magnitudes(g, least, unsigned_bound(high), integer));
  }
  if (!low || is_negative(*low)) {
    const magnitude least = high && is_negative(*high) ? magnitude_of(*high) : magnitude{.inclusive = false};
    signs.push_back(g.sequence({g.literal("-"), magnitudes(g, least, unsigned_bound(low), integer)}));
  }
  return g.choice(std::move(signs));
}

}  // namespace strata::detail
