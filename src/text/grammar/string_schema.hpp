#pragma once

// Compiles what a schema demands of a string, which is a value or the name of a property.

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "schema.hpp"
#include "value_rules.hpp"

namespace strata::detail {

/// The rule for the characters of a string that has the length, the patterns and the format in `plain`.
rule string_characters(schema& source, const facets& plain, character_rules& characters);

/// Names that match the same keys of `patternProperties`.
struct name_class {
  rule characters = grammar::nothing;
  std::optional<std::set<std::string>> matched;  ///< Nothing if the patterns are not enforced.
};

/// Returns those of the names in `candidates` that the `propertyNames` of the object `plain` allows, divided
/// into classes that are not empty. `candidates` is a rule as for `intersection_of`.
std::vector<name_class> name_classes(schema& source, const facets& plain, character_rules& characters,
                                     rule candidates);

/// Whether `name_classes` would do more than return its candidates.
bool restricts_names(schema& source, const facets& plain);

}  // namespace strata::detail
