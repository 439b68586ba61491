#include "common/switching_names.hpp"

#include <algorithm>
#include <cctype>

#include "strata/core/parse.hpp"
#include "strata/core/wording.hpp"

namespace strata::app {
namespace {

constexpr std::string_view variable_prefix = "STRATA_";

/// What two spellings of one name have in common. llama.cpp's short flags keep their case.
std::string folded(std::string_view name) {
  if (name.starts_with('-') && !name.starts_with("--")) return std::string(name);
  std::string plain = detail::lower_case(name);
  std::ranges::replace(plain, '_', '-');
  return plain;
}

/// A name from the table, as it would be written in `style`. Empty if it has no such form.
std::string in_style(std::string_view listed, name_style style) {
  if (style == name_style::key && listed.starts_with("--")) return spelt(listed.substr(2), style);
  const name_style own = listed.starts_with('-')               ? name_style::flag
                         : listed.starts_with(variable_prefix) ? name_style::variable
                                                               : name_style::key;
  return std::string(own == style ? listed : "");
}

template <class Visit>
void for_each_listed(name_style style, Visit visit) {
  for (const switching_section& section : switching_table())
    for (const switching_rule& rule : section.rules)
      for (const std::string_view listed : detail::split(rule.names, ' '))
        if (const std::string name = in_style(listed, style); !name.empty()) visit(name, rule);
}

/// The fewest letters added, dropped, changed or swapped with a neighbour that turn `a` into `b`.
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

std::string spelt(std::string_view bare, name_style style) {
  std::string name = folded(bare);
  if (style == name_style::flag) return "--" + name;
  std::ranges::replace(name, '-', '_');
  if (style == name_style::key) return name;
  for (char& c : name) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return std::string(variable_prefix) + name;
}

const offered_option* find_option(std::span<const offered_option> offered, std::string_view name,
                                  name_style style) {
  const std::string wanted = folded(name);
  for (const offered_option& option : offered)
    if (folded(spelt(option.name, style)) == wanted) return &option;
  return nullptr;
}

std::vector<const switching_rule*> find_rules(std::string_view name, name_style style) {
  const std::string wanted = folded(name);
  std::vector<const switching_rule*> rules;
  for_each_listed(style, [&](const std::string& listed, const switching_rule& rule) {
    if (folded(listed) == wanted) rules.push_back(&rule);
  });
  return rules;
}

std::string nearest_name(std::span<const offered_option> offered, std::string_view name, name_style style) {
  const std::string given = folded(name);
  const std::size_t letters = given.size() - std::min(given.size(), spelt("", style).size());
  std::size_t to_beat = letters < 3 ? 0 : letters < 8 ? 2 : 3;
  std::string nearest;
  const auto consider = [&](const std::string& candidate) {
    if (given.size() >= candidate.size() + to_beat) return;
    if (const std::size_t distance = edit_distance(given, folded(candidate)); distance < to_beat) {
      to_beat = distance;
      nearest = candidate;
    }
  };
  for (const offered_option& option : offered)
    if (option.ambient || style == name_style::flag) consider(spelt(option.name, style));
  for_each_listed(style,
                  [&](const std::string& listed, const switching_rule& /*rule*/) { consider(listed); });
  return nearest;
}

}  // namespace strata::app
