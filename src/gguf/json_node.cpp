#include "strata/gguf/json_node.hpp"

#include <cfloat>
#include <nlohmann/json.hpp>
#include <utility>

#include "header.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/json_bounds.hpp"
#include "strata/core/wording.hpp"

namespace strata::detail {
namespace {

constexpr json_bounds bounds{.depth = 64, .values = 1 << 22};

}  // namespace

struct json_node::document {
  std::string origin;
  nlohmann::json root;

  document(std::string name, nlohmann::json value) : origin(std::move(name)), root(std::move(value)) {}
};

json_node::json_node(std::shared_ptr<const document> whole, const nlohmann::json* value, std::string name)
    : document_(std::move(whole)),
      value_(value != nullptr && !value->is_null() ? value : nullptr),
      name_(std::move(name)) {}

json_node json_node::parse(std::string_view text, std::string origin) {
  if (!bounds.admit(text))
    fail("{} nests deeper than {} levels or holds more than {} values; download it again", origin,
         bounds.depth, bounds.values);
  nlohmann::json root;
  try {
    root = nlohmann::json::parse(text);
  } catch (const nlohmann::json::parse_error& problem) {
    fail("{} is not valid JSON in UTF-8, at byte {}; correct it or download it again", origin, problem.byte);
  } catch (const nlohmann::json::out_of_range&) {
    fail("{} holds a number that is too large; correct it or download it again", origin);
  }
  const auto whole = std::make_shared<const document>(std::move(origin), std::move(root));
  return {whole, &whole->root, ""};
}

json_node json_node::read(const std::filesystem::path& path) {
  refuse_lfs_pointer(file(path));
  return parse(read_whole_file(path, max_bytes), path.string());
}

json_node json_node::read_if_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) ? read(path) : parse("null", path.string());
}

const std::string& json_node::origin() const { return document_->origin; }

bool json_node::is_text() const { return present() && value_->is_string(); }

bool json_node::is_list() const { return present() && value_->is_array(); }

void json_node::reject(std::string_view expectation) const {
  fail("{}: {} {} {}; correct it or download it again", origin(),
       name_.empty() ? "the content" : quote(name_), present() ? "must be" : "is missing, and must be",
       expectation);
}

json_node json_node::operator[](std::string_view field) const {
  if (!present()) return {document_, nullptr, std::string(field)};
  if (!value_->is_object()) reject("an object");
  const auto found = value_->find(field);
  return {document_, found == value_->end() ? nullptr : &*found, std::string(field)};
}

bool json_node::is_off() const { return !present() || value_->empty() || *value_ == false || *value_ == 0; }

std::vector<json_node> json_node::fields() const {
  if (!present()) return {};
  if (!value_->is_object()) reject("an object");
  std::vector<json_node> nodes;
  nodes.reserve(value_->size());
  for (auto at = value_->begin(); at != value_->end(); ++at) nodes.push_back({document_, &*at, at.key()});
  return nodes;
}

std::vector<json_node> json_node::elements() const {
  if (!present()) return {};
  if (!is_list()) reject("a list");
  std::vector<json_node> nodes;
  nodes.reserve(value_->size());
  for (const nlohmann::json& element : *value_) nodes.push_back({document_, &element, name_});
  return nodes;
}

std::string_view json_node::text() const {
  if (!is_text()) reject("a text");
  return value_->get_ref<const std::string&>();
}

std::int64_t json_node::integer(std::int64_t least, std::int64_t most) const {
  // All the limits that callers pass are below 2^53, so a double holds the value exactly.
  const double value = present() && value_->is_number() ? value_->get<double>() : 0.5;
  if (value != std::floor(value) || value < static_cast<double>(least) || value > static_cast<double>(most))
    reject(fmt::format("a whole number from {} to {}", least, most));
  return static_cast<std::int64_t>(value);
}

double json_node::real(double least, double most) const {
  if (!present() || !value_->is_number() || value_->get<double>() < least || value_->get<double>() > most)
    reject(fmt::format("a number from {} to {}", least, most));
  return value_->get<double>();
}

double json_node::positive_real(double fallback) const {
  if (!present()) return fallback;
  const double value = value_->is_number() ? value_->get<double>() : 0;
  if (value < FLT_MIN || value > FLT_MAX) reject("a positive number");
  return value;
}

bool json_node::flag(bool fallback) const {
  if (!present()) return fallback;
  if (!value_->is_boolean()) reject("true or false");
  return value_->get<bool>();
}

}  // namespace strata::detail
