#include "schema_rules.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <utility>

#include "../reply/tags.hpp"
#include "../unicode.hpp"
#include "lark.hpp"
#include "pattern.hpp"
#include "schema.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "string_schema.hpp"

namespace strata::detail {
namespace {

/// Formats a number in plain decimal notation, without an exponent.
std::string decimal_of(const schema_node& number) {
  if (!number.is_number_float()) return number.dump();
  std::array<char, 400> text{};  // Enough for any double in fixed notation.
  char* const first = text.data();
  return {first,
          std::to_chars(first, first + text.size(), number.get<double>(), std::chars_format::fixed).ptr};
}

constexpr std::string_view not_in_bare_key = R"(<>:,{}"')";

/// Whether Gemma's syntax can have this key without quotes.
bool is_bare_key(std::string_view name) {
  return !name.empty() && name == trimmed(name) &&
         name.find_first_of(not_in_bare_key) == std::string_view::npos;
}

struct limit {
  const schema_node* value = nullptr;
  bool inclusive = true;

  /// Whether `number` satisfies this bound, which is a minimum if `lower` and otherwise a maximum.
  bool admits(const schema_node& number, bool lower) const {
    if (value == nullptr) return true;
    const long double own = exactly(*value);
    return exactly(number) == own ? inclusive : (exactly(number) > own) == lower;
  }

  std::optional<number_bound> as_bound() const {
    if (value == nullptr) return std::nullopt;
    return number_bound{decimal_of(*value), inclusive};
  }

  static long double exactly(const schema_node& number) { return number.get<long double>(); }
};

/// The rule for the characters of a custom tool's input.
rule input_rule(character_rules& characters, const std::string& tool, const input_grammar& input) try {
  if (input.text.size() > mib) fail<usage_error>("the grammar is longer than 1 MiB; shorten it");
  return input.is_regex ? compile_regex(characters, input.text, {.is_javascript = false})
                        : compile_lark(characters, input.text);
} catch (const usage_error& problem) {
  fail<usage_error>("tool {}: {}", json_quoted(tool), problem.what());
}

class schema_compiler {
 public:
  /// If `source` describes the arguments of a call, `call` is its syntax and `tool` its tool.
  schema_compiler(grammar& target, schema& source, std::optional<call_syntax> call,
                  const callable_tool* tool = nullptr)
      : g_(target), source_(source), call_(call), tool_(tool) {}

  rule compile() try {
    const rule root = call_ ? arguments() : value(source_.root());
    while (!undefined_.empty()) {
      const declared_value next = std::move(undefined_.back());
      undefined_.pop_back();
      source_.set_current_property(next.property);
      g_.define(next.name, spell(*next.all, quoted_));
    }
    return root;
  } catch (const usage_error& problem) {
    if (!g_.is_full()) throw;
    fail<usage_error>("the schema of {} exceeds a limit: {}", source_.subject(), problem.what());
  }

 private:
  struct declared_value {
    const facets* all;
    rule name;
    std::string property;  ///< For error messages: the path of the first property with this schema.
  };

  /// Calls `make` with `step`, such as `.name` or `[]`, appended to the property path for error messages.
  template <class Make>
  rule within(std::string_view step, Make make) {
    constexpr std::size_t longest_path = 200;
    std::string outer = source_.current_property();
    if (outer.empty() && step.starts_with('.')) step.remove_prefix(1);
    source_.set_current_property((outer.size() > longest_path ? "..." : outer) + std::string(step));
    const rule made = make();
    source_.set_current_property(std::move(outer));
    return made;
  }

  /// Declares a rule for the current property.
  rule declare() {
    const rule declared = g_.declare();
    g_.describe(declared, source_.subject());
    return declared;
  }

  /// Returns the rule for a JSON value that satisfies `all`. The rule is only declared here, and `compile`
  /// defines it later from a work list. That supports recursive schemas, and deep nesting does not deepen the
  /// call stack.
  rule value(const facets& all) {
    const auto [entry, is_new] = values_.try_emplace(all);
    if (is_new) {
      entry->second = declare();
      undefined_.push_back({&entry->first, entry->second, source_.current_property()});
    }
    return entry->second;
  }

  rule arguments() {
    std::vector<rule> ways;
    for (const facets& plain : source_.alternatives(source_.root())) {
      if ((source_.kinds(plain) & json_kind::object) == 0) continue;
      if (source_.constants(plain)) source_.cannot_enforce("enum");
      source_.refuse_unsupported(plain, json_kind::object);
      ways.push_back(has_tagged_arguments() ? tagged_object(plain) : object(plain));
    }
    return g_.choice(std::move(ways));
  }

  /// Builds the rule for a value that satisfies `all`. `strings` gives the style, quoted or raw, for a value
  /// that is itself a string. Strings nested in arrays and objects are always quoted.
  rule spell(const facets& all, character_rules& strings) {
    std::vector<rule> ways;
    json_kinds earlier_kinds = 0;
    for (const facets& plain : source_.alternatives(all)) {
      const json_kinds kinds = source_.kinds(plain);
      if ((earlier_kinds & json_kind::fraction) != 0 && is_decimal_in_string(plain)) continue;
      earlier_kinds |= kinds;
      const auto values = source_.constants(plain);
      source_.refuse_unsupported(plain, kinds, values.has_value());
      if (values) {
        ways.push_back(constants(*values, plain, kinds, strings));
        continue;
      }
      const auto may_be = [&](json_kinds kind) { return (kinds & kind) != 0; };
      if (may_be(json_kind::null)) ways.push_back(g_.literal("null"));
      if (may_be(json_kind::boolean)) ways.push_back(g_.choice({g_.literal("true"), g_.literal("false")}));
      if (may_be(json_kind::number)) ways.push_back(number(plain, !may_be(json_kind::fraction)));
      if (may_be(json_kind::string)) ways.push_back(strings.whole(characters(plain, strings)));
      if (may_be(json_kind::array)) ways.push_back(array(plain));
      if (may_be(json_kind::object)) ways.push_back(object(plain));
    }
    return g_.choice(std::move(ways));
  }

  /// Pydantic describes a `Decimal` as either a number or a string. This detects the string alternative, so
  /// that the caller can drop it and keep the number, which alone carries the bounds. A limit on the number
  /// of digits is stated only for the string, so it cannot be enforced.
  bool is_decimal_in_string(const facets& plain) {
    const auto patterns = source_.values_of(plain, "pattern", json_kind::string);
    if (patterns.empty()) return false;
    const auto& pattern = patterns.front()->get_ref<const std::string&>();
    if (!pattern.starts_with("^(?!^[-+.]*$)")) return false;
    if (pattern.find('{') != std::string::npos) source_.cannot_enforce("pattern");
    return true;
  }

  rule number(const facets& plain, bool integer) {
    const auto low = tightest(plain, true).as_bound(), high = tightest(plain, false).as_bound();
    std::vector<std::string> steps;
    for (const schema_node* given : source_.values_of(plain, "multipleOf", json_kind::number))
      steps.push_back(decimal_of(*given));
    if (!steps.empty()) {
      if (const auto made = multiples_rule(g_, low, high, integer, steps)) return *made;
      source_.cannot_enforce("multipleOf");
    }
    return number_rule(g_, low, high, integer);
  }

  limit tightest(const facets& plain, bool lower) {
    limit found;
    const auto consider = [&](const char* name, bool inclusive) {
      for (const schema_node* given : source_.values_of(plain, name, json_kind::number)) {
        if (found.admits(*given, lower)) found = {given, inclusive};
      }
    };
    consider(lower ? "minimum" : "maximum", true);
    consider(lower ? "exclusiveMinimum" : "exclusiveMaximum", false);
    return found;
  }

  rule constants(const std::vector<const schema_node*>& values, const facets& plain, json_kinds kinds,
                 const character_rules& strings) {
    const limit low = tightest(plain, true);
    const limit high = tightest(plain, false);
    const count_range length = source_.counts(plain, "minLength", "maxLength");
    std::vector<rule> ways;
    for (const schema_node* each : values) {
      if ((kind_of(*each) & kinds) == 0) continue;
      if (each->is_number() && !(low.admits(*each, true) && high.admits(*each, false))) continue;
      if (each->is_string()) {
        const auto& text = each->get_ref<const std::string&>();
        if (count_characters(text) < length.min || count_characters(text) > length.max) continue;
        ways.push_back(g_.literal(&strings == &raw_ ? text : quoted(text)));
      } else {
        ways.push_back(constant(*each));
      }
    }
    return g_.choice(std::move(ways));
  }

  rule constant(const schema_node& given) {
    if (given.is_string()) return g_.literal(quoted(given.get_ref<const std::string&>()));
    if (!given.is_structured()) return g_.literal(given.dump());
    std::vector<rule> parts;
    for (auto each = given.begin(); each != given.end(); ++each) {
      if (!parts.empty()) parts.push_back(json_.comma());
      const rule item = constant(*each);
      parts.push_back(given.is_array() ? item : json_.member(key(each.key()), item));
    }
    const rule inside = g_.sequence(std::move(parts));
    return given.is_array() ? json_.enclosed('[', inside, ']') : json_.enclosed('{', inside, '}');
  }

  rule characters(const facets& plain, character_rules& strings) {
    if (tool_ && tool_->input) return input_rule(strings, tool_->name, *tool_->input);
    return string_characters(source_, plain, strings);
  }

  /// Returns the schemas of a tuple's leading items: `prefixItems` in draft 2020-12, or an array-valued
  /// `items` in earlier drafts. Null if there are none.
  const schema_node* leading_items(const schema_node* facet) {
    const auto given = source_.values_of({facet}, "prefixItems", json_kind::array);
    if (!given.empty()) return given.front();
    const auto items = facet->find("items");
    return items != facet->end() && items->is_array() ? &*items : nullptr;
  }

  rule item(const facets& plain, std::size_t index) {
    facets all;
    for (const schema_node* facet : plain) {
      const schema_node* leading = leading_items(facet);
      if (leading != nullptr && index < leading->size()) {
        all.push_back(&leading->at(index));
      } else if (facet->contains("items") && !facet->at("items").is_array()) {
        all.push_back(&facet->at("items"));
      }
    }
    return g_.sequence(
        {index == 0 ? grammar::empty : json_.comma(), within("[]", [&] { return value(all); })});
  }

  rule array(const facets& plain) {
    const count_range size = source_.counts(plain, "minItems", "maxItems");
    if (size.min > size.max) return grammar::nothing;
    // How many leading items need a rule of their own. The first always does, as no comma precedes it.
    std::uint64_t distinct = 1;
    for (const schema_node* facet : plain) {
      if (const schema_node* leading = leading_items(facet))
        distinct = std::max<std::uint64_t>(distinct, leading->size());
    }
    distinct = std::min(distinct, size.max);
    rule rest = g_.repeat(item(plain, distinct), size.min - std::min(size.min, distinct),
                          size.max == grammar::unbounded ? size.max : size.max - distinct);
    for (std::uint64_t index = distinct; index-- > 0;) {
      rest = g_.repeat(g_.sequence({item(plain, index), rest}), index < size.min ? 1 : 0, 1);
    }
    const auto unique = source_.values_of(plain, "uniqueItems", json_kind::boolean);
    const bool is_set = std::ranges::any_of(unique, [](const schema_node* given) { return *given == true; });
    // `set_guard` tells the items apart by JSON's quotes.
    if (is_set && is_gemma()) source_.cannot_enforce("uniqueItems");
    return json_.enclosed_by(is_set && !is_gemma() ? g_.set_opener('[') : g_.literal("["), rest, ']');
  }

  /// Whether the model may generate the properties with the subschemas `all`, which the schema does not list.
  /// JSON Schema allows them by default, but if a schema lists properties or their patterns, we allow others
  /// only when it asks for them explicitly, or needs them to reach `minProperties`.
  bool wants_other_properties(const facets& plain, const name_class& names, const facets& all,
                              bool has_too_few) {
    const auto has = [&](const char* name) {
      return !source_.values_of(plain, name, json_kind::any).empty();
    };
    if (source_.alternatives(all).empty()) return false;
    if (!all.empty()) return true;
    return has("patternProperties") ? !names.matched : !has("properties") || has_too_few;
  }

  struct property_list {
    rule members = grammar::nothing;
    /// Whether `minProperties` could be met by repeating a name that the schema does not list.
    bool needs_distinct_names = false;
  };

  /// Builds the rule for an object's properties. `named(name, schema)` returns the rule for one listed
  /// property, and `other(characters, schema)` that for any other. `other_names(names)` returns the rule,
  /// made by `spelling`, for the characters of a name that is none of `names`.
  template <class Named, class Other, class OtherNames>
  property_list properties(const facets& plain, rule separator, character_rules& spelling, Named named,
                           Other other, OtherNames other_names) {
    const std::vector<std::string> names = source_.property_names(plain);
    const std::set<std::string> required = source_.required_names(plain);
    const count_range count = source_.counts(plain, "minProperties", "maxProperties");
    const bool is_restricted = restricts_names(source_, plain);
    const auto classes_of = [&](const auto& candidates) {
      return is_restricted ? name_classes(source_, plain, spelling, candidates())
                           : std::vector<name_class>(1);
    };
    const auto schemas_of = [&](const std::string* name, const name_class& own) {
      return source_.property(plain, name, own.matched ? &*own.matched : nullptr);
    };

    std::vector<grammar::member> members;
    members.reserve(names.size());
    for (const std::string& name : names) {
      const auto own = classes_of([&] { return spelling.spelled(name); });
      const rule member =
          own.empty() ? grammar::nothing
                      : within("." + name, [&] { return named(name, schemas_of(&name, own.front())); });
      members.push_back({member, required.contains(name)});
    }
    std::vector<rule> extras;
    for (const name_class& each : classes_of([&] { return other_names(names); })) {
      const facets all = schemas_of(nullptr, each);
      if (!wants_other_properties(plain, each, all, count.min > names.size())) continue;
      extras.push_back(
          within(".*", [&] { return other(is_restricted ? each.characters : other_names(names), all); }));
    }
    const rule extra = g_.choice(std::move(extras));
    const std::uint64_t most = extra == grammar::nothing ? names.size() : grammar::unbounded;
    const bool is_implied = count.min <= required.size() && count.max >= most;
    const bool is_possible = count.min <= std::min(count.max, most) && count.max >= required.size();
    if (!is_possible) source_.cannot_enforce(count.min > required.size() ? "minProperties" : "maxProperties");
    if (is_implied || !is_possible) return {g_.members(members, extra, separator, !call_)};
    return {g_.counted_members(members, extra, separator, count),
            extra != grammar::nothing && count.min > required.size() + 1};
  }

  rule object(const facets& plain) {
    character_rules& spelling = is_gemma() ? raw_ : quoted_;
    const auto named = [&](const std::string& name, const facets& all) {
      return json_.member(key(name), value(all));
    };
    const auto other = [&](rule name, const facets& all) {
      return json_.member(spelling.whole(name), value(all));
    };
    const auto other_names = [&](std::vector<std::string> names) {
      if (is_gemma()) {
        std::erase_if(names, std::not_fn(is_bare_key));
        return unquoted_name(std::move(names), not_in_bare_key);
      }
      const rule any_name = g_.repeat(quoted_.any());
      return names.empty() ? any_name : quoted_.other_than(names, {}, any_name);
    };
    const auto [members, is_set] = properties(plain, json_.comma(), spelling, named, other, other_names);
    if (is_set && is_gemma()) source_.cannot_enforce("minProperties");
    return json_.enclosed_by(is_set && !is_gemma() ? g_.set_opener('{') : g_.literal("{"), members, '}');
  }

  rule key(const std::string& name) {
    return g_.literal(is_gemma() && is_bare_key(name) ? name : quoted(name));
  }

  std::string quoted(const std::string& text) const {
    return is_gemma() ? fmt::format("{0}{1}{0}", tags::quote, text) : json_quoted(text);
  }

  /// Matches a short name that is none of `names`, and has no white space and none of the bytes in `banned`.
  rule unquoted_name(std::vector<std::string> names, std::string_view banned) {
    constexpr int max_name = 64;
    character_set never = {{0, ' '}};
    for (const char byte : banned) never.emplace_back(byte, byte);
    names.emplace_back();
    return raw_.other_than(names, never, g_.repeat(raw_.one_of(complement_of(never)), 0, max_name));
  }

  rule tagged_object(const facets& plain) {
    const auto block = [&](rule name, const facets& all) {
      const rule text = declare();
      g_.define(text, spell(all, raw_));
      if (call_ == call_syntax::key_value) {
        const rule line = g_.optional(g_.literal("\n"));  // GLM had line breaks here until version 4.7.
        return g_.sequence({g_.literal(tags::key), name, g_.literal(tags::key_end), line,
                            g_.literal(tags::value), text, g_.literal(tags::value_end), line});
      }
      return g_.sequence({g_.literal(tags::parameter), name, g_.literal(">\n"), text,
                          g_.literal("\n" + std::string(tags::parameter_end) + "\n")});
    };
    const auto named = [&](const std::string& name, const facets& all) {
      return block(g_.literal(name), all);
    };
    const auto other_names = [&](const std::vector<std::string>& names) {
      return unquoted_name(names, "<>");
    };
    const auto [members, is_set] = properties(plain, grammar::empty, raw_, named, block, other_names);
    if (is_set) source_.cannot_enforce("minProperties");
    return members;
  }

  bool is_gemma() const { return call_ == call_syntax::gemma; }
  bool has_tagged_arguments() const {
    return call_ == call_syntax::tagged_parameters || call_ == call_syntax::key_value;
  }

  /// The tags that end a string, which it therefore cannot contain.
  delimiter_set string_delimiters() {
    if (call_ == call_syntax::tagged_parameters) {
      // The model's own way to close a value must commit it, so that the grammar can steer what follows.
      delimiter_set all = g_.delimiter(fmt::format("\n{}", tags::parameter_end));
      for (const std::string_view next : tags::after_parameter_end)
        all |= g_.delimiter(fmt::format("{}{}", tags::parameter_end, next));
      for (const std::string_view next : tags::after_function_end)
        all |= g_.delimiter(fmt::format("{}{}", tags::function_end, next));
      return all;
    }
    if (call_ == call_syntax::key_value) return g_.delimiter(tags::value_end);
    return is_gemma() ? g_.delimiter(tags::quote) : 0;
  }

  grammar& g_;
  schema& source_;
  std::optional<call_syntax> call_;
  const callable_tool* tool_;
  delimiter_set delimiters_ = string_delimiters();
  json_punctuation json_{g_};
  character_rules quoted_{g_, is_gemma() ? character_rules::style::fenced : character_rules::style::quoted,
                          delimiters_};
  character_rules raw_{g_, character_rules::style::raw, delimiters_};
  std::map<facets, rule> values_;
  std::vector<declared_value> undefined_;
};

}  // namespace

rule answer_rule(grammar& target, const json_schema& source) {
  schema parsed(source, "the response format");
  return schema_compiler(target, parsed, std::nullopt).compile();
}

rule arguments_rule(grammar& target, const callable_tool& tool, call_syntax syntax) {
  schema parsed(tool);
  return schema_compiler(target, parsed, syntax, &tool).compile();
}

}  // namespace strata::detail
