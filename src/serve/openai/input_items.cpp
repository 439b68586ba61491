#include "openai/input_items.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace strata::detail::serve {
namespace {

void fill_member(json& object, const char* name, json fallback) {
  if (!field(object)[name]) object[name] = std::move(fallback);
}

json full_part(json part, bool is_output) {
  if (part.is_string()) part = json{{"text", part}};
  if (!part.is_object()) return part;
  const std::string type = field(part)["type"].text_or("text");
  if (type == "text" || type == "input_text" || type == "output_text") {
    part["type"] = is_output ? "output_text" : "input_text";
    if (is_output) fill_member(part, "annotations", json::array());
  }
  if (type == "input_image") fill_member(part, "detail", "auto");
  return part;
}

}  // namespace

json full_item(json item, const std::string& id) {
  if (!field(item)["id"].is_text()) item["id"] = id;
  fill_member(item, "type", "message");
  fill_member(item, "status", "completed");
  if (item["type"] == "reasoning") fill_member(item, "summary", json::array());
  if (item["type"] != "message") return item;
  const bool is_output = item["role"] == "assistant";
  json& content = item["content"];
  if (!content.is_array()) content = content.is_null() ? json::array() : json::array({content});
  for (json& part : content) part = full_part(std::move(part), is_output);
  return item;
}

json page_of_items(std::vector<json> items, const http_request& request) {
  json given = json::object();
  for (const char* name : {"after", "limit", "order"})
    if (const std::string_view value = request.parameter(name); !value.empty()) given[name] = value;
  const field query(given);
  const std::int64_t limit = query["limit"].integer(1, 100).value_or(20);
  if (query["order"].choice("desc|asc").value_or(0) == 0) std::reverse(items.begin(), items.end());
  auto first = items.begin();
  if (const field after = query["after"]) {
    first = std::find_if(items.begin(), items.end(),
                         [&](const json& item) { return item["id"] == after.value(); });
    if (first == items.end()) after.refuse("the id of an item in this list");
    ++first;
  }
  const auto end = first + std::min<std::int64_t>(limit, items.end() - first);
  return {{"object", "list"},
          {"data", std::vector(first, end)},
          {"first_id", first == end ? json("") : first->at("id")},
          {"last_id", first == end ? json("") : (end - 1)->at("id")},
          {"has_more", end != items.end()}};
}

}  // namespace strata::detail::serve
