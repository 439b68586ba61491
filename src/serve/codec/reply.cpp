#include "codec/reply.hpp"

#include <fmt/core.h>

#include <chrono>
#include <nlohmann/json.hpp>
#include <random>

#include "strata/text/ordered_json.hpp"

namespace strata::detail::serve {

std::string reply::joined(reply_part::kind what) const {
  std::string text;
  for (const reply_part& part : parts)
    if (part.what == what) text += part.text;
  return text;
}

json arguments_of(const reply_part& call) {
  json arguments = parse_ordered_json(call.text);
  return arguments.is_object() && !call.cut ? std::move(arguments) : json::object();
}

std::string new_id(std::string_view prefix) {
  thread_local std::random_device source;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, source(), source(), source());
}

std::int64_t unix_time() { return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()); }

}  // namespace strata::detail::serve
