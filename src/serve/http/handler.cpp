#include "strata/serve/http/handler.hpp"

#include <curl/curl.h>
#include <fmt/core.h>

#include <charconv>
#include <new>
#include <nlohmann/json.hpp>
#include <utility>

#include "strata/core/json_bounds.hpp"
#include "strata/kv/session_file.hpp"
#include "strata/text/ordered_json.hpp"

namespace strata::detail::serve {
namespace {

using json = nlohmann::ordered_json;

[[noreturn]] void refuse_body(std::string_view why) {
  throw http_error(400, fmt::format("the body {}", why));
}

/// Refuses JSON that would take too much stack, memory or time to parse. It scans only the punctuation, which
/// is much faster than parsing.
void check_json_limits(std::string_view text) {
  // The root is the one value that `json_bounds` does not count.
  constexpr json_bounds bounds{.depth = 128, .values = 2'000'000 - 1, .members = 20'000};
  switch (bounds.first_exceeded(text)) {
    case json_limit::none:
      return;
    case json_limit::depth:
      refuse_body("nests more than 128 deep; flatten it");
    case json_limit::values:
      refuse_body("holds more than two million values; send fewer");
    case json_limit::members:
      refuse_body("has an object with too many keys; keep them under 20,000");
  }
}

/// Throws a 400 that says why `text` is not valid JSON.
[[noreturn]] void refuse_syntax(std::string_view text) {
  try {
    std::ignore = json::parse(
        text, [](int /*depth*/, json::parse_event_t /*event*/, json& /*value*/) { return false; });
  } catch (const json::exception& problem) {
    std::string_view cause = problem.what();
    // The rest of the message quotes the body, which must stay out of the log.
    cause = cause.substr(0, cause.find("; last read"));
    refuse_body(fmt::format("is not JSON ({}); correct it", cause.substr(cause.find("] ") + 2, 200)));
  }
  refuse_body("is not JSON; correct it");
}

enum class surrogate { none, high, low };

/// Which half of a UTF-16 surrogate pair `text` begins with, as a JSON escape.
surrogate surrogate_at(std::string_view text) {
  if (text.size() < 6 || !text.starts_with("\\u")) return surrogate::none;
  unsigned unit = 0;
  std::from_chars(text.data() + 2, text.data() + 6, unit, 16);
  if (unit < 0xD800 || unit > 0xDFFF) return surrogate::none;
  return unit < 0xDC00 ? surrogate::high : surrogate::low;
}

/// Replaces each escaped lone surrogate with U+FFFD. JavaScript sends one when it has cut a string in the
/// middle of a character. Returns nothing if there is none, to avoid copying a large body.
std::optional<std::string> without_lone_surrogates(std::string_view text) {
  std::optional<std::string> mended;
  for (std::size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 2)) {
    const std::string_view rest = text.substr(at);
    const surrogate first = surrogate_at(rest);
    if (first == surrogate::high && surrogate_at(rest.substr(6)) == surrogate::low) {
      at += 6;
    } else if (first != surrogate::none) {
      if (!mended) mended = text;
      mended->replace(at + 2, 4, "FFFD");
    }
  }
  return mended;
}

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
  if (peeked) return std::move(*std::exchange(peeked, nullptr));
  const std::optional<std::string> mended = without_lone_surrogates(body);
  const std::string_view text = mended ? *mended : body;
  check_json_limits(text);
  auto parsed = parse_ordered_json(text);
  if (parsed.is_discarded()) refuse_syntax(text);
  if (!parsed.is_object()) refuse_body("is not a JSON object; send one in braces");
  return parsed;
}

const json& http_request::peek_json() const {
  peeked = std::make_shared<serve::json>(json());
  return *peeked;
}

std::string percent_decoded(std::string_view text) {
  if (text.empty()) return {};
  int length = 0;
  const std::unique_ptr<char, decltype(&curl_free)> decoded(
      curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &length), curl_free);
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<std::size_t>(length)};
}

http_response json_response(const json& body, int status) {
  return {.status = status, .body = body.dump(-1, ' ', false, json::error_handler_t::replace)};
}

http_error http_error::from(const std::exception_ptr& problem) {
  try {
    std::rethrow_exception(problem);
  } catch (const http_error& known) {
    return known;
  } catch (const usage_error& wrong) {
    return {400, wrong.what()};
  } catch (const name_taken& taken) {
    return {409, taken.what()};
  } catch (const disk_full& full) {
    return {507, full.what()};
  } catch (const std::bad_alloc&) {
    return {503, "out of memory; free some RAM, and try again"};
  } catch (const std::exception& other) {
    return {500, other.what()};
  }
}

http_response plain_error(const http_error& problem) {
  json details{{"type", error_type(problem.status())}, {"message", problem.what()}};
  if (!problem.code().empty()) details["code"] = problem.code();
  return json_response({{"error", std::move(details)}}, problem.status());
}

}  // namespace strata::detail::serve
