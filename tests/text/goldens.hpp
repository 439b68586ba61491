#pragma once

// Checks against golden data, shared by the tests of synthetic and of real vocabularies.

#include <doctest/doctest.h>

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "strata/core/error.hpp"
#include "strata/text/chat_template.hpp"
#include "support/files.hpp"

namespace strata::test {

using json = nlohmann::ordered_json;
using token_list = std::vector<token_id>;

inline json read_json(const std::filesystem::path& path) { return json::parse(read_file(path)); }

/// The time at which every golden template was rendered: Friday 7 March 2025, 09:05.
inline std::tm golden_time() {
  return {.tm_min = 5, .tm_hour = 9, .tm_mday = 7, .tm_mon = 2, .tm_year = 125, .tm_wday = 5, .tm_yday = 65};
}

/// Runs every case in text/tokenizer.json that has results for the vocabulary `name`.
inline void check_golden_texts(const tokenizer& vocabulary, const std::string& name) {
  const json golden = read_json(data_path("text/tokenizer.json"));
  REQUIRE_FALSE(golden.at("cases").empty());
  for (const json& each : golden.at("cases")) {
    INFO(each.at("name").get<std::string>());
    const auto has = [&](const char* key) { return each.contains(key) && each.at(key).contains(name); };
    const auto ids = [&](const char* key) { return each.at(key).at(name).get<token_list>(); };
    const auto text = each.at("text").get<std::string>();
    const token_list parsed = ids("ids");
    CHECK(vocabulary.encode(text) == parsed);
    CHECK(vocabulary.encode(text, special_tokens::as_text) == (has("plain_ids") ? ids("plain_ids") : parsed));
    const auto lossy = each.value("lossy", std::vector<std::string>());
    if (std::count(lossy.begin(), lossy.end(), name) == 0) CHECK(vocabulary.decode(parsed) == text);
  }
}

/// `expected` has either the rendered `text` or an `error`. The error is the message passed to
/// `raise_exception`, or null for any other failure.
inline void check_rendering(const std::string& source, const tokenizer& vocabulary, const json& variables,
                            const json& expected) {
  const auto render = [&] { return chat_template(source, vocabulary, golden_time).render(variables); };
  if (expected.contains("text")) {
    CHECK_NOTHROW(CHECK(render() == expected.at("text").get<std::string>()));
  } else if (expected.at("error").is_null()) {
    CHECK_THROWS_AS(render(), error);
  } else {
    const auto message = expected.at("error").get<std::string>();
    CHECK_THROWS_WITH_AS(render(), doctest::Contains(message.c_str()), usage_error);
  }
}

}  // namespace strata::test
