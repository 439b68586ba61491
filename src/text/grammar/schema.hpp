#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "grammar.hpp"
#include "json_text.hpp"

namespace strata::detail {

using schema_node = nlohmann::ordered_json;

/// Subschemas that one value must satisfy all at once. An empty list allows any value.
using facets = std::vector<const schema_node*>;

json_kinds kind_of(const schema_node& value);

/// A parsed JSON Schema. It expands `$ref`, `allOf`, `anyOf` and `oneOf` into a flat list of alternatives, so
/// that callers handle only the plain keywords, which constrain a value directly.
class schema {
 public:
  /// `subject` names the schema in error messages. This and any other member function throws `usage_error` if
  /// the schema exceeds a limit.
  schema(const json_schema& source, std::string subject);
  explicit schema(const callable_tool& tool) : schema(tool.parameters, "tool " + json_quoted(tool.name)) {}

  facets root() const { return {&root_}; }

  /// Expands `all` into alternatives: a value satisfies `all` if it satisfies the plain keywords of at least
  /// one of them. The `plain` parameter of the functions below is one such alternative.
  std::vector<facets> alternatives(const facets& all);

  /// Returns the value of `keyword` in each subschema of `plain` that has it. A value whose JSON type is not
  /// among `expected` is left out, and reported to `cannot_enforce`.
  std::vector<const schema_node*> values_of(const facets& plain, const char* keyword, json_kinds expected);

  json_kinds kinds(const facets& plain);
  /// Returns the values that `enum` and `const` allow, or nothing if neither keyword is present.
  std::optional<std::vector<const schema_node*>> constants(const facets& plain);

  /// Returns the bounds that a pair of keywords such as `minItems` and `maxItems` sets.
  count_range counts(const facets& plain, const char* least, const char* most);

  /// Returns the names in `properties`, in order, followed by those that appear only in `required`.
  std::vector<std::string> property_names(const facets& plain);
  std::set<std::string> required_names(const facets& plain);
  /// Returns the subschemas that the property `name` must satisfy. A null `name` stands for any additional
  /// property, one that is not among `property_names`. `matched` has the keys of `patternProperties` that the
  /// name matches. If it is null, the subschemas that depend on those are left out.
  facets property(const facets& plain, const std::string* name,
                  const std::set<std::string>* matched = nullptr);

  /// The property path that error messages cite, such as `address.lines[]`. Empty for the root value.
  const std::string& current_property() const { return property_; }
  void set_current_property(std::string path) { property_ = std::move(path); }

  /// Names the schema and the current property, as the subject of an error message.
  std::string subject() const;

  /// Reports a keyword that the grammar cannot enforce: throws if the schema is strict, and else does
  /// nothing.
  void cannot_enforce(std::string_view keyword) const;
  /// Calls `cannot_enforce` for the keywords in `plain` that apply to `kinds` and that no rule enforces.
  /// There are more of them if the value is chosen from a list of constants.
  void refuse_unsupported(const facets& plain, json_kinds kinds, bool has_constants = false);

 private:
  void apply(const schema_node& node, std::vector<facets>& found, int depth);
  void apply_one_of(const schema_node& branches, bool exclusive, std::vector<facets>& found, int depth);
  const schema_node* resolve(const std::string& reference) const;
  bool are_disjoint(const std::vector<facets>& left, const std::vector<facets>& right, bool look_inside);
  bool are_disjoint(const facets& left, const facets& right, bool look_inside);
  json_kinds declared_kinds(const facets& plain);
  void spend(std::size_t steps);

  std::string subject_;
  std::string property_;
  bool strict_;
  schema_node root_;
  std::size_t steps_left_;
  bool comparing_ = false;  ///< True inside `are_disjoint`, to stop it from being re-entered through `oneOf`.
};

}  // namespace strata::detail
