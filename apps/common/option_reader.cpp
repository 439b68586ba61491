#include "common/option_reader.hpp"

#include <algorithm>
#include <cctype>

#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/wording.hpp"
#include "strata/os/paths.hpp"

namespace strata::app {
namespace {

bool is_flag(std::string_view word) {
  return word.size() > 1 && word[0] == '-' && std::isdigit(static_cast<unsigned char>(word[1])) == 0;
}

bool is_switch(const offered_option& option) { return option.values.empty() || option.values == "off|on"; }

std::string as_switch(const std::string& value) {
  const std::string word = detail::lower_case(value);
  if (detail::is_among(word, "|on|true|yes|1")) return "on";
  return detail::is_among(word, "off|false|no|0") ? "off" : value;
}

/// Joins two lists, which are either JSON arrays or items between commas.
std::string joined_lists(const std::string& first, const std::string& second) {
  if (!first.ends_with(']') || !second.starts_with('[')) return first + "," + second;
  return first == "[]" ? second : first.substr(0, first.size() - 1) + "," + second.substr(1);
}

/// The switch that a flag of the form `--no-NAME` turns off, or null.
const offered_option* negated_switch(offered_options offered, const std::string& flag) {
  if (!flag.starts_with("--no-")) return nullptr;
  const offered_option* option = find_option(offered, flag.substr(5), name_style::key);
  return option != nullptr && is_switch(*option) ? option : nullptr;
}

/// The fewest insertions, deletions, substitutions and swaps of neighbours that turn `a` into `b`.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i)
    for (std::size_t j = 0; j <= b.size(); ++j) {
      std::size_t& best = cost[i][j] = std::max(i, j);
      if (i == 0 || j == 0) continue;
      best = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        best = std::min(best, cost[i - 2][j - 2] + 1);
    }
  return cost.back().back();
}

}  // namespace

std::string option_source::resolve_path(const std::string& value, std::string_view placeholder) const {
  if (placeholder == "MODEL,...") {
    std::string resolved;
    for (const std::string_view item : detail::split(value, ','))
      resolved += (resolved.empty() ? "" : ",") + resolve_path(std::string(item), "MODEL");
    return resolved;
  }
  const bool is_path = detail::is_among(placeholder, "FILE|FOLDER|MODEL") && !value.starts_with("hf:") &&
                       !detail::is_among(detail::lower_case(value), "|none|auto");
  if (!is_path) return value;
  return base ? (*base / detail::parse_path(value)).string() : detail::parse_path(value);
}

std::string normalise_name(std::string_view name) {
  if (name.starts_with('-') && !name.starts_with("--")) return std::string(name);
  std::string plain = detail::lower_case(name);
  std::ranges::replace(plain, '_', '-');
  return plain;
}

std::string spell_name(std::string_view bare, name_style style) {
  std::string name = normalise_name(bare);
  if (style == name_style::flag) return "--" + name;
  std::ranges::replace(name, '-', '_');
  if (style == name_style::key) return name;
  for (char& c : name) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return "STRATA_" + name;
}

const offered_option* find_option(offered_options offered, std::string_view name, name_style style) {
  const std::string wanted = normalise_name(name);
  for (const offered_option& option : offered)
    if (normalise_name(spell_name(option.name, style)) == wanted) return &option;
  return nullptr;
}

std::string nearest_name(std::span<const std::string> candidates, std::string_view name, name_style style) {
  const std::string given = normalise_name(name);
  const std::size_t letters = given.size() - std::min(given.size(), spell_name("", style).size());
  std::size_t to_beat = letters < 3 ? 0 : letters < 8 ? 2 : 3;
  std::string nearest;
  for (const std::string& candidate : candidates) {
    if (given.size() >= candidate.size() + to_beat) continue;
    if (const std::size_t distance = edit_distance(given, normalise_name(candidate)); distance < to_beat) {
      to_beat = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

const given_option* last_given(std::span<const given_option> options, std::string_view name) {
  const given_option* last = nullptr;
  for (const given_option& option : options)
    if (option.name == name) last = &option;
  return last;
}

std::vector<raw_option> split_arguments(std::span<const std::string> words, offered_options offered,
                                        const option_source& source, const value_counter& count_other) {
  const auto count_values = [&](const std::string& flag) -> std::size_t {
    const std::string* next = !words.empty() && !is_flag(words.front()) ? &words.front() : nullptr;
    const offered_option* option = find_option(offered, flag, name_style::flag);
    if (option == nullptr) return negated_switch(offered, flag) != nullptr ? 0 : count_other(flag, next);
    const bool says_on_or_off = next != nullptr && detail::is_among(detail::lower_case(*next), "on|off");
    return !is_switch(*option) || says_on_or_off ? 1 : 0;
  };
  std::vector<raw_option> options;
  for (bool flags_ended = false; !words.empty();) {
    const std::string& word = words.front();
    words = words.subspan(1);
    if (flags_ended || !is_flag(word)) {
      options.push_back({word, name_style::positional});
    } else if (word == "--") {
      flags_ended = true;
    } else if (const std::size_t equals = word.find('='); equals != std::string::npos) {
      options.push_back({word.substr(0, equals), name_style::flag, word.substr(equals + 1)});
    } else {
      const std::size_t count = count_values(word);
      if (words.size() < count)
        detail::fail<usage_error>("{}{} lacks its value; see --help", word, source.place);
      options.push_back({word, name_style::flag, count > 0 ? words.front() : ""});
      words = words.subspan(count);
    }
  }
  return options;
}

bool read_option(const raw_option& raw, offered_options offered, const option_source& source,
                 std::vector<given_option>& out) {
  const auto add = [&](const offered_option& option, std::string value, const std::string& origin) {
    if (const given_option* before = last_given(out, option.name); raw.appends && before != nullptr)
      value = joined_lists(before->value, value);
    const bool is_on_or_off = is_switch(option) || (raw.is_boolean && detail::is_among("on", option.values));
    out.push_back({option.name, is_on_or_off ? as_switch(value) : source.resolve_path(value, option.values),
                   origin + source.place});
  };
  if (raw.style == name_style::positional) {
    if (source.base) return false;  // In a config file's `args`, it is the value of an unknown flag.
    const offered_option* model = find_option(offered, "model", name_style::key);
    if (model == nullptr || std::ranges::count(out, "MODEL", &given_option::origin) > 0)
      detail::fail<usage_error>("{} belongs to no option; put a value with spaces in quotes, or see --help",
                                detail::quote(raw.name));
    add(*model, raw.name, "MODEL");
    return true;
  }
  if (const offered_option* option = find_option(offered, raw.name, raw.style)) {
    if (option->ambient || source.is_typed(raw.style))
      add(*option, raw.value, raw.origin.empty() ? raw.name : raw.origin);
    return true;
  }
  const offered_option* negated = raw.style == name_style::flag ? negated_switch(offered, raw.name) : nullptr;
  if (negated != nullptr) add(*negated, "off", raw.name);
  return negated != nullptr;
}

}  // namespace strata::app
