#include "schema.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>
#include <utility>

#include "strata/core/fail.hpp"
#include "strata/core/json_bounds.hpp"
#include "strata/text/ordered_json.hpp"

namespace strata::detail {
namespace {

constexpr std::size_t max_bytes = 1 << 20;
constexpr int max_depth = 64;
constexpr std::size_t max_keys = 1024;
constexpr std::size_t max_alternatives = 1024;

/// A schema keyword, and the JSON types that it applies to.
using keyword = std::pair<const char*, json_kinds>;

constexpr auto never_enforced = std::to_array<keyword>({{"not", json_kind::any},
                                                        {"if", json_kind::any},
                                                        {"$dynamicRef", json_kind::any},
                                                        {"$recursiveRef", json_kind::any},
                                                        {"contains", json_kind::array},
                                                        {"additionalItems", json_kind::array},
                                                        {"unevaluatedItems", json_kind::array},
                                                        {"dependencies", json_kind::object},
                                                        {"dependentRequired", json_kind::object},
                                                        {"dependentSchemas", json_kind::object},
                                                        {"unevaluatedProperties", json_kind::object}});

/// Keywords that are not enforced when they appear together with `enum` or `const`.
constexpr auto not_enforced_on_constants =
    std::to_array<keyword>({{"pattern", json_kind::string},
                            {"multipleOf", json_kind::number},
                            {"uniqueItems", json_kind::array},
                            {"items", json_kind::array},
                            {"prefixItems", json_kind::array},
                            {"minItems", json_kind::array},
                            {"maxItems", json_kind::array},
                            {"properties", json_kind::object},
                            {"required", json_kind::object},
                            {"minProperties", json_kind::object},
                            {"maxProperties", json_kind::object},
                            {"patternProperties", json_kind::object},
                            {"propertyNames", json_kind::object},

                            {"additionalProperties", json_kind::object}});

/// Whether the keyword has a value that restricts nothing, such as `uniqueItems: false`. Schema generators
/// often emit these, and a strict schema should not be rejected for them.
bool asks_nothing(std::string_view name, const schema_node& value) {
  if (name == "uniqueItems" || name == "not") return value == false;
  if (name == "minProperties") return value == 0;
  return name == "propertyNames" && value.size() == 1 && value.contains("type") &&
         value.at("type") == "string";
}

/// Returns the work limit for a schema. It grows with the schema's length, so that a request with many small
/// but expensive schemas cannot hang the server.
std::size_t steps_for(std::string_view text) {
  return std::min<std::size_t>(100'000 + 400 * text.size(), 20'000'000);
}

/// Decodes a URI fragment's percent escapes. A `%` without two hexadecimal digits after it is kept as it is.
std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    unsigned char byte = 0;
    const bool escaped = text.size() >= 3 && text.front() == '%' &&
                         std::from_chars(text.data() + 1, text.data() + 3, byte, 16).ptr == text.data() + 3;
    decoded += escaped ? static_cast<char>(byte) : text.front();
    text.remove_prefix(escaped ? 3 : 1);
  }
  return decoded;
}

/// Checks the limits on size before the schema is parsed. The number of keys in an object is limited because
/// looking one up in ordered JSON takes linear time.
void check_size(std::string_view text, const std::string& subject) {
  if (text.size() > max_bytes) fail<usage_error>("the schema of {} is over 1 MiB; shorten it", subject);
  json_scanner scanner;
  std::vector<std::size_t> keys;
  for (const char byte : text) {
    scanner.push(byte);
    keys.resize(scanner.depth() + 1);
    if (scanner.depth() > max_depth) {
      fail<usage_error>("the schema of {} nests over {} deep; use $ref", subject, max_depth);
    }
    if (byte == ':' && !scanner.in_string() && ++keys.back() > max_keys) {
      fail<usage_error>("the schema of {} has an object of over {} keys; divide it", subject, max_keys);
    }
  }
}

json_kinds kinds_named(const schema_node& type) {
  static constexpr std::array<std::pair<std::string_view, json_kinds>, 7> names = {
      {{"null", json_kind::null},
       {"boolean", json_kind::boolean},
       {"integer", json_kind::integer},
       {"number", json_kind::number},
       {"string", json_kind::string},
       {"array", json_kind::array},
       {"object", json_kind::object}}};
  json_kinds kinds = 0;
  for (const schema_node& each : type) {  // Iterating over a single string yields that string once.
    for (const auto& [name, named] : names) {
      if (each.is_string() && each.get_ref<const std::string&>() == name) kinds |= named;
    }
  }
  return kinds;
}

bool holds(const std::vector<const schema_node*>& values, const schema_node& wanted) {
  return std::any_of(values.begin(), values.end(), [&](const schema_node* each) { return *each == wanted; });
}

}  // namespace

json_kinds kind_of(const schema_node& value) {
  if (value.is_number()) {
    const auto number = value.get<double>();
    return number == std::floor(number) ? json_kind::integer : json_kind::fraction;
  }
  if (value.is_string()) return json_kind::string;
  if (value.is_boolean()) return json_kind::boolean;
  if (value.is_array()) return json_kind::array;
  return value.is_object() ? json_kind::object : json_kind::null;
}

json_kinds kind_of_json(std::string_view text) {
  // nlohmann's parser skips a byte-order mark and treats a zero byte as the end of input, so reject both
  // here.
  if (text.starts_with('\xEF') || text.find('\0') != std::string_view::npos) return 0;
  if (!schema_node::accept(text)) return 0;
  const char first = text[text.find_first_not_of(" \t\r\n")];
  if (first == '{') return json_kind::object;
  return first == '[' ? json_kind::array : kind_of(parse_ordered_json(text));
}

std::string canonical_json(std::string_view text) {
  if (!json_bounds{.depth = max_depth}.admit(text)) return std::string(text);
  using sorted_json = nlohmann::json;
  const auto drop_point = [](int /*depth*/, sorted_json::parse_event_t /*event*/, sorted_json& value) {
    const double number = value.is_number_float() ? value.get<double>() : 0.5;
    if (number == std::floor(number) && std::abs(number) < 0x1p63) value = static_cast<std::int64_t>(number);
    return true;
  };
  const sorted_json value = sorted_json::parse(text, drop_point, false);
  return value.is_discarded() ? std::string(text) : value.dump();
}

std::string json_escaped(std::string_view text) {
  std::string escaped;
  for (const char byte : text) {
    if (static_cast<unsigned char>(byte) >= ' ' && byte != '"' && byte != '\\') {
      escaped += byte;
    } else {
      const std::string quoted = schema_node(std::string{byte}).dump();
      escaped.append(quoted, 1, quoted.size() - 2);
    }
  }
  return escaped;
}

std::string json_unquoted(std::string_view quoted) {
  if (!quoted.starts_with('"')) return {};
  const schema_node value = parse_ordered_json(quoted);
  return value.is_string() ? value.get<std::string>() : std::string();
}

parameter_kinds find_parameter_kinds(const callable_tool& tool) {
  schema source({tool.parameters.text, false}, "tool " + json_quoted(tool.name));
  const auto kinds_of = [&](const facets& all) {
    json_kinds kinds = 0;
    for (const facets& plain : source.alternatives(all)) kinds |= source.kinds(plain);
    return kinds;
  };
  parameter_kinds found{.others = 0};
  for (const facets& plain : source.alternatives(source.root())) {
    for (const std::string& name : source.property_names(plain)) {
      found.named[name] |= kinds_of(source.property(plain, &name));
    }
    found.others |= kinds_of(source.property(plain, nullptr));
    found.required.push_back(source.required_names(plain));
  }
  if (found.others == 0) found.others = json_kind::any;
  return found;
}

schema::schema(const json_schema& source, std::string subject)
    : subject_(std::move(subject)), strict_(source.strict), steps_left_(steps_for(source.text)) {
  check_size(source.text, subject_);
  root_ = parse_ordered_json(source.text);
  if (!root_.is_object() && !root_.is_boolean()) {
    fail<usage_error>("the schema of {} is not a JSON object; give a JSON Schema", subject_);
  }
}

std::string schema::subject() const {
  return property_.empty() ? subject_
                           : fmt::format("{}, at the property {},", subject_, json_quoted(property_));
}

void schema::cannot_enforce(std::string_view keyword) const {
  if (!strict_) return;
  fail<usage_error>(
      "the schema of {} has a \"{}\" that cannot be enforced; remove it, or turn strict off if the API lets "
      "you",
      subject(), keyword);
}

void schema::refuse_unsupported(const facets& plain, json_kinds kinds, bool has_constants) {
  const auto refuse = [&](std::span<const keyword> keywords) {
    for (const auto& [name, about] : keywords) {
      if ((about & kinds) == 0) continue;
      for (const schema_node* given : values_of(plain, name, json_kind::any)) {
        if (!asks_nothing(name, *given)) cannot_enforce(name);
      }
    }
  };
  refuse(never_enforced);
  if (has_constants) refuse(not_enforced_on_constants);
}

void schema::spend(std::size_t steps) {
  if (steps > steps_left_) {
    fail<usage_error>("the schema of {} is too intricate; use fewer anyOf, oneOf and allOf", subject());
  }
  steps_left_ -= steps;
}

std::vector<const schema_node*> schema::values_of(const facets& plain, const char* keyword,
                                                  json_kinds expected) {
  std::vector<const schema_node*> values;
  for (const schema_node* facet : plain) {
    spend(1 + facet->size() / 4);
    const auto found = facet->find(keyword);
    if (found == facet->end()) continue;
    if ((kind_of(*found) & expected) != 0) {
      spend(found->is_string() ? found->get_ref<const std::string&>().size() : found->size());
      values.push_back(&*found);
    } else {
      cannot_enforce(keyword);
    }
  }
  return values;
}

std::vector<facets> schema::alternatives(const facets& all) {
  std::vector<facets> found(1);
  for (const schema_node* node : all) apply(*node, found, 0);
  return found;
}

void schema::apply(const schema_node& node, std::vector<facets>& found, int depth) {
  if (depth > max_depth) {
    fail<usage_error>(
        "the schema of {} goes through over {} $ref, anyOf, oneOf and allOf for one value; look "
        "for a circle",
        subject(), max_depth);
  }
  spend(1);
  if (!node.is_object()) {
    if (!node.is_boolean()) cannot_enforce("schema");
    if (node == false) found.clear();
    return;
  }
  for (const schema_node* banned : values_of({&node}, "not", json_kind::any)) {
    if (*banned == true || *banned == schema_node::object()) return found.clear();
  }
  for (facets& plain : found) {
    spend(8 + plain.size());
    if (std::find(plain.begin(), plain.end(), &node) == plain.end()) plain.push_back(&node);
  }
  for (const schema_node* reference : values_of({&node}, "$ref", json_kind::string)) {
    spend(max_keys / 16);
    const schema_node* target = resolve(reference->get_ref<const std::string&>());
    target != nullptr ? apply(*target, found, depth + 1) : cannot_enforce("$ref");
  }
  for (const schema_node* parts : values_of({&node}, "allOf", json_kind::array)) {
    for (const schema_node& part : *parts) apply(part, found, depth + 1);
  }
  for (const schema_node* branches : values_of({&node}, "anyOf", json_kind::array)) {
    apply_one_of(*branches, false, found, depth + 1);
  }
  for (const schema_node* branches : values_of({&node}, "oneOf", json_kind::array)) {
    apply_one_of(*branches, true, found, depth + 1);
  }
}

void schema::apply_one_of(const schema_node& branches, bool exclusive, std::vector<facets>& found,
                          int depth) {
  std::vector<facets> all;
  for (const schema_node& branch : branches) {
    for (const facets& plain : found) spend(8 + plain.size());
    std::vector<facets> taken = found;
    apply(branch, taken, depth);
    // `oneOf` must reject a value that matches two branches, which a grammar cannot do. So it is enforceable
    // only if the branches are provably disjoint.
    if (exclusive && strict_ && !comparing_ && !are_disjoint(all, taken, true)) cannot_enforce("oneOf");
    all.insert(all.end(), taken.begin(), taken.end());
    if (all.size() > max_alternatives) {
      fail<usage_error>("the schema of {} has over {} alternatives for one value; use enum", subject(),
                        max_alternatives);
    }
  }
  found = std::move(all);
}

const schema_node* schema::resolve(const std::string& reference) const {
  if (!reference.starts_with('#')) return nullptr;
  try {
    return &root_.at(schema_node::json_pointer(percent_decoded(reference).substr(1)));
  } catch (const schema_node::exception&) {
    return nullptr;
  }
}

bool schema::are_disjoint(const std::vector<facets>& left, const std::vector<facets>& right,
                          bool look_inside) {
  return std::all_of(left.begin(), left.end(), [&](const facets& one) {
    return std::all_of(right.begin(), right.end(),
                       [&](const facets& other) { return are_disjoint(one, other, look_inside); });
  });
}

bool schema::are_disjoint(const facets& left, const facets& right, bool look_inside) {
  facets both = left;
  both.insert(both.end(), right.begin(), right.end());
  spend(8);
  const json_kinds shared = declared_kinds(both);
  if (shared != json_kind::object || !look_inside) return shared == 0;
  const std::set<std::string> required = required_names(both);
  comparing_ = true;
  const bool differ = std::any_of(required.begin(), required.end(), [&](const std::string& name) {
    return are_disjoint(alternatives(property(left, &name)), alternatives(property(right, &name)), false);
  });
  comparing_ = false;
  return differ;
}

json_kinds schema::declared_kinds(const facets& plain) {
  json_kinds kinds = json_kind::any;
  for (const schema_node* facet : plain) {
    for (const schema_node* type : values_of({facet}, "type", json_kind::string | json_kind::array)) {
      const auto nullable = facet->find("nullable");  // OpenAPI's way to allow null.
      const json_kinds extra = nullable != facet->end() && *nullable == true ? json_kind::null : 0;
      const json_kinds named = kinds_named(*type);
      if (named == 0) cannot_enforce("type");
      if (named != 0) kinds &= named | extra;
    }
  }
  const auto values = constants(plain);
  if (!values) return kinds;
  json_kinds present = 0;
  for (const schema_node* value : *values) present |= kind_of(*value);
  return kinds & present;
}

json_kinds schema::kinds(const facets& plain) {
  const json_kinds declared = declared_kinds(plain);
  if (declared != json_kind::any) return declared;
  // A schema with `properties` or `items` but no `type` is taken to mean an object or an array.
  if (!values_of(plain, "properties", json_kind::any).empty()) return json_kind::object;
  return values_of(plain, "items", json_kind::any).empty() ? declared : json_kind::array;
}

std::optional<std::vector<const schema_node*>> schema::constants(const facets& plain) {
  std::optional<std::vector<const schema_node*>> common;
  const auto keep_only = [&](std::vector<const schema_node*> values) {
    if (common) {
      spend(values.size() * common->size());
      std::erase_if(values, [&](const schema_node* value) { return !holds(*common, *value); });
    }
    common = std::move(values);
  };
  for (const schema_node* value : values_of(plain, "const", json_kind::any)) keep_only({value});
  for (const schema_node* list : values_of(plain, "enum", json_kind::array)) {
    std::vector<const schema_node*> values;
    for (const schema_node& value : *list) values.push_back(&value);
    keep_only(std::move(values));
  }
  return common;
}

count_range schema::counts(const facets& plain, const char* least, const char* most) {
  constexpr double beyond_any_reply = 1e9;
  const auto count = [&](const schema_node* given) {
    return static_cast<std::uint64_t>(std::clamp(given->get<double>(), 0.0, beyond_any_reply));
  };
  count_range range;
  for (const schema_node* given : values_of(plain, least, json_kind::integer)) {
    range.min = std::max(range.min, count(given));
  }
  for (const schema_node* given : values_of(plain, most, json_kind::integer)) {
    if (given->get<double>() < beyond_any_reply) range.max = std::min(range.max, count(given));
  }
  return range;
}

std::set<std::string> schema::required_names(const facets& plain) {
  std::set<std::string> names;
  for (const schema_node* list : values_of(plain, "required", json_kind::array)) {
    for (const schema_node& name : *list) {
      if (name.is_string()) {
        names.insert(name.get<std::string>());
      } else {
        cannot_enforce("required");
      }
    }
  }
  return names;
}

std::vector<std::string> schema::property_names(const facets& plain) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  const auto add = [&](const std::string& name) {
    spend(16 + name.size());
    if (seen.insert(name).second) names.push_back(name);
  };
  for (const schema_node* properties : values_of(plain, "properties", json_kind::object)) {
    for (auto each = properties->begin(); each != properties->end(); ++each) add(each.key());
  }
  for (const std::string& name : required_names(plain)) add(name);
  return names;
}

facets schema::property(const facets& plain, const std::string* name, const std::set<std::string>* matched) {
  facets all;
  for (const schema_node* facet : plain) {
    const std::size_t before = all.size();
    const auto listed = values_of({facet}, "properties", json_kind::object);
    if (name != nullptr && !listed.empty() && listed.front()->contains(*name))
      all.push_back(&listed.front()->at(*name));
    const auto patterns = values_of({facet}, "patternProperties", json_kind::object);
    if (!patterns.empty()) {
      if (matched == nullptr) continue;
      for (auto each = patterns.front()->begin(); each != patterns.front()->end(); ++each)
        if (matched->contains(each.key())) all.push_back(&*each);
    }
    if (all.size() == before) {
      const auto others = values_of({facet}, "additionalProperties", json_kind::object | json_kind::boolean);
      all.insert(all.end(), others.begin(), others.end());
    }
  }
  return all;
}

}  // namespace strata::detail
