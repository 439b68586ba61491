#include "string_schema.hpp"

#include <algorithm>
#include <utility>

#include "character_dfa.hpp"
#include "pattern.hpp"

namespace strata::detail {
namespace {

/// Formats that Pydantic validates but for which we have no pattern. A strict schema with one is rejected.
constexpr std::string_view formats_not_enforced[] = {
    "fraction",      "ipv4interface", "ipv4network",    "ipv6interface", "ipv6network", "ipvanyinterface",
    "ipvanynetwork", "json-string",   "multi-host-uri", "name-email",    "regex"};

/// The keywords that constrain a string.
struct string_keywords {
  count_range length;
  std::vector<std::string> patterns;  ///< Those of `pattern`, and then those of `format`.
  std::size_t formats = 0;            ///< How many of them come from a format.
  bool is_time = false;

  string_keywords(schema& source, const facets& plain)
      : length(source.counts(plain, "minLength", "maxLength")) {
    for (const schema_node* given : source.values_of(plain, "pattern", json_kind::string))
      patterns.push_back(given->get<std::string>());
    const bool has_pattern = !patterns.empty();
    for (const schema_node* given : source.values_of(plain, "format", json_kind::string)) {
      // An unknown format such as "path" is only an annotation in JSON Schema. So is "regex" next to a
      // `pattern`, which Zod emits.
      const auto& format = given->get_ref<const std::string&>();
      if (has_pattern && format == "regex") continue;
      if (std::ranges::count(formats_not_enforced, format) > 0) source.cannot_enforce("format");
      std::string pattern = pattern_of_format(format);
      if (pattern.empty()) continue;
      patterns.push_back(std::move(pattern));
      ++formats;
      is_time = format.ends_with("time");
    }
  }
};

/// Compiles each of `patterns`, and removes those that cannot be enforced.
std::vector<pattern_rule> compile_all(schema& source, character_rules& characters,
                                      std::vector<std::string>& patterns, count_range length = {}) {
  std::vector<pattern_rule> made;
  std::erase_if(patterns, [&](const std::string& pattern) {
    const auto compiled = compile_pattern(characters, pattern, length);
    compiled ? made.push_back(*compiled) : source.cannot_enforce("pattern");
    return !compiled;
  });
  return made;
}

std::vector<rule> rules_of(const std::vector<pattern_rule>& patterns) {
  std::vector<rule> rules(patterns.size());
  std::ranges::transform(patterns, rules.begin(), &pattern_rule::characters);
  return rules;
}

/// The rule for the strings of this `length` that all of `rules` match, or nothing if that is too much work.
/// `dfa` is built only if it is null.
std::optional<rule> common_strings(character_rules& characters, const std::vector<rule>& rules,
                                   count_range length, std::shared_ptr<const character_dfa>& dfa) {
  if (!dfa) {
    auto built = intersection_of(characters, rules);
    if (!built) return std::nullopt;
    dfa = std::make_shared<character_dfa>(std::move(*built));
  }
  return rule_of_dfa(characters, dfa, length);
}

/// Some names, while `name_classes` narrows and divides them.
struct name_draft {
  std::vector<rule> conditions;
  count_range length;
  name_class result;
};

/// Adds `draft` to `drafts`, unless no name meets its conditions. Returns false if that is too hard to tell.
bool add_draft(character_rules& characters, name_draft draft, std::vector<name_draft>& drafts) {
  std::shared_ptr<const character_dfa> dfa;
  const auto names = common_strings(characters, draft.conditions, draft.length, dfa);
  draft.result.characters = names.value_or(grammar::nothing);
  if (draft.result.characters != grammar::nothing) drafts.push_back(std::move(draft));
  return names.has_value();
}

/// The subschemas of `propertyNames`, without those that only say that a name is a string.
facets name_schemas(schema& source, const facets& plain) {
  facets all = source.values_of(plain, "propertyNames", json_kind::object | json_kind::boolean);
  std::erase_if(all, [](const schema_node* each) { return *each == schema_node{{"type", "string"}}; });
  return all;
}

/// The names among `candidates` that each alternative of `propertyNames` allows.
std::vector<name_draft> allowed_names(schema& source, const facets& plain, character_rules& characters,
                                      rule candidates) {
  std::vector<name_draft> drafts;
  for (const facets& way : source.alternatives(name_schemas(source, plain))) {
    if ((source.kinds(way) & json_kind::string) == 0) continue;
    source.refuse_unsupported(way, json_kind::string);
    string_keywords keywords(source, way);
    name_draft draft{rules_of(compile_all(source, characters, keywords.patterns)), keywords.length};
    draft.conditions.push_back(candidates);
    if (const auto values = source.constants(way)) {
      std::vector<rule> listed;
      for (const schema_node* each : *values)
        if (each->is_string()) listed.push_back(characters.spelled(each->get_ref<const std::string&>()));
      draft.conditions.push_back(characters.target().choice(std::move(listed)));
    }
    if (!add_draft(characters, std::move(draft), drafts)) {
      source.cannot_enforce(name_schemas(source, plain).empty() ? "patternProperties" : "propertyNames");
      return {{{candidates}, {}, {candidates}}};
    }
  }
  return drafts;
}

/// Divides `drafts` by each key of `patternProperties` in turn. Returns nothing if one cannot be enforced.
std::optional<std::vector<name_draft>> divided(schema& source, const facets& plain,
                                               character_rules& characters, std::vector<name_draft> drafts) {
  for (name_draft& each : drafts) each.result.matched.emplace();
  for (const schema_node* patterns : source.values_of(plain, "patternProperties", json_kind::object)) {
    for (auto pattern = patterns->begin(); pattern != patterns->end(); ++pattern) {
      const auto compiled = compile_pattern(characters, pattern.key(), {});
      if (!compiled) return std::nullopt;
      grammar& g = characters.target();
      const rule others = g.sequence({g.rest_is_not(compiled->characters), g.repeat(characters.any())});
      for (name_draft& outside : std::exchange(drafts, {})) {
        name_draft inside = outside;
        inside.conditions.push_back(compiled->characters);
        if (auto& matched = inside.result.matched) matched->insert(pattern.key());
        const std::size_t before = drafts.size();
        if (!add_draft(characters, std::move(inside), drafts)) return std::nullopt;
        if (drafts.size() == before) {
          drafts.push_back(std::move(outside));
          continue;
        }
        outside.conditions.push_back(others);
        if (!add_draft(characters, std::move(outside), drafts)) return std::nullopt;
      }
    }
  }
  return drafts;
}

}  // namespace

rule string_characters(schema& source, const facets& plain, character_rules& characters) {
  grammar& g = characters.target();
  auto [length, patterns, formats, is_time] = string_keywords(source, plain);
  const std::vector<pattern_rule> alone = compile_all(source, characters, patterns, length);
  const auto any_text = [&g, &characters, bounds = length] {
    return g.repeat(characters.any(), bounds.min, bounds.max);
  };
  if (alone.empty()) return any_text();
  const pattern_rule& first = alone.front();
  if (alone.size() == 1 && first.keeps_length && !first.has_assertions) return first.characters;

  // The DFA is built from the patterns without their length. Counting in it would multiply its states.
  const bool has_pattern = patterns.size() > formats;
  std::vector<rule> rules = rules_of(compile_all(source, characters, patterns));
  auto common = common_strings(characters, rules, length, g.dfa_of(patterns));
  if (common == grammar::nothing && is_time && has_pattern) {
    // The pattern of a `time` or `date-time` may forbid the time zone, and then overrides the format.
    patterns.resize(patterns.size() - formats);
    rules.resize(patterns.size());
    common = common_strings(characters, rules, length, g.dfa_of(patterns));
  }
  if (common && *common != grammar::nothing) return *common;

  if (formats > 0 && has_pattern) source.cannot_enforce("format");
  if (alone.size() > 1 || first.has_assertions) source.cannot_enforce("pattern");
  source.cannot_enforce(length.max == grammar::unbounded ? "minLength" : "maxLength");
  const auto usable = std::ranges::find(alone, false, &pattern_rule::has_assertions);
  return usable == alone.end() ? any_text() : usable->characters;
}

std::vector<name_class> name_classes(schema& source, const facets& plain, character_rules& characters,
                                     rule candidates) {
  std::vector<name_draft> drafts = allowed_names(source, plain, characters, candidates);
  if (auto finer = divided(source, plain, characters, drafts)) {
    drafts = std::move(*finer);
  } else {
    source.cannot_enforce("patternProperties");
  }
  std::vector<name_class> classes(drafts.size());
  std::ranges::transform(drafts, classes.begin(), &name_draft::result);
  return classes;
}

bool restricts_names(schema& source, const facets& plain) {
  return !name_schemas(source, plain).empty() ||
         !source.values_of(plain, "patternProperties", json_kind::object).empty();
}

}  // namespace strata::detail
