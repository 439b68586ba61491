#include "exchange.hpp"

#include <fmt/core.h>

#include <new>
#include <nlohmann/json.hpp>

#include "strata/conversations/session_file.hpp"

namespace strata::app {
namespace {

using json = nlohmann::ordered_json;

constexpr int deepest_json = 128;

std::string_view value_in(const named_values& values, std::string_view name) {
  const auto found = values.find(name);
  return found == values.end() ? std::string_view() : found->second;
}

std::string_view error_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 429:
      return "rate_limit_error";
    default:
      return status < 500 ? "invalid_request_error" : "server_error";
  }
}

}  // namespace

std::string_view http_request::header(std::string_view lower_case_name) const {
  return value_in(headers, lower_case_name);
}

std::string_view http_request::parameter(std::string_view name) const { return value_in(query, name); }

json http_request::json() const {
  const auto limit_depth = [](int depth, auto /*event*/, auto& /*value*/) {
    if (depth > deepest_json)
      throw http_error(400, fmt::format("the body nests more than {} deep; flatten it", deepest_json));
    return true;
  };
  try {
    auto parsed = nlohmann::ordered_json::parse(body, limit_depth);
    if (!parsed.is_object()) throw http_error(400, "the body is not a JSON object; send one in braces");
    return parsed;
  } catch (const nlohmann::ordered_json::exception& problem) {
    throw http_error(400, fmt::format("the body is not JSON ({:.200}); correct it", problem.what()));
  }
}

http_reply json_reply(const json& body, int status) {
  return {.status = status, .body = body.dump(-1, ' ', false, json::error_handler_t::replace)};
}

http_error http_error::from(const std::exception_ptr& problem) {
  try {
    std::rethrow_exception(problem);
  } catch (const http_error& known) {
    return known;
  } catch (const usage_error& wrong) {
    return {400, wrong.what()};
  } catch (const detail::disk_full& full) {
    return {507, full.what()};
  } catch (const std::bad_alloc&) {
    return {503, "out of memory; free some RAM, and try again"};
  } catch (const std::exception& other) {
    return {500, other.what()};
  }
}

http_reply plain_error(const http_error& problem) {
  json details{{"type", error_type(problem.status())}, {"message", problem.what()}};
  if (!problem.code().empty()) details["code"] = problem.code();
  return json_reply({{"error", std::move(details)}}, problem.status());
}

}  // namespace strata::app
