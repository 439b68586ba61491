// Generates the tables of docs/switching.md from the table of foreign options, and checks that the page is
// current.

#include <doctest/doctest.h>

#include <cctype>

#include "common/foreign_table.hpp"
#include "strata/core/parse.hpp"
#include "support/files.hpp"

using namespace strata::app;
using namespace strata::test;

namespace {

constexpr std::string_view marker =
    "<!-- The rest is made from apps/common/foreign_table.cpp: run test-switching. -->\n";

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result(text);
  for (std::size_t at = result.find(from); at != std::string::npos; at = result.find(from, at + to.size()))
    result.replace(at, from.size(), to);
  return result;
}

std::string theirs(const foreign_rule& rule) {
  std::string cell = "`" + replaced(rule.names, " ", "`, `") + "`";
  if (!rule.takes.empty()) cell += " " + replaced(rule.takes, "|", ", ");
  return cell;
}

std::string ours(const foreign_rule& rule) {
  std::string cell;
  for (const std::string_view setting : strata::detail::split(rule.becomes, ' ')) {
    if (setting.empty()) continue;
    if (std::isupper(static_cast<unsigned char>(setting.front())) != 0) {
      cell += "with `" + std::string(setting) + "` ";
      continue;
    }
    const std::string flag = replaced(replaced(replaced(setting, "+=", " "), "=", " "), "|", "` or `--");
    cell += "`--" + replaced(flag, "{}", "<value>") + "` ";
  }
  if (!rule.condition.empty()) cell += "(" + std::string(rule.condition) + ") ";
  if (!rule.remark.empty()) cell += (cell.empty() ? "It " : "<br>It ") + std::string(rule.remark) + " ";
  return cell;
}

}  // namespace

TEST_CASE("docs/switching.md matches the table of foreign options") {
  const std::string page = replaced(read_file(data_path("../../docs/switching.md")), "\r\n", "\n");
  REQUIRE(page.find(marker) != std::string::npos);
  std::string fresh = page.substr(0, page.find(marker) + marker.size());
  for (const foreign_section& section : foreign_table()) {
    fresh += "\n## " + std::string(section.title) + "\n\n| Theirs | Here |\n|---|---|\n";
    for (const foreign_rule& rule : section.rules) fresh += "| " + theirs(rule) + " | " + ours(rule) + "|\n";
  }
  if (fresh == page) return;
  write_file("switching.md.new", fresh);
  FAIL("the page is stale; replace it with ", std::filesystem::absolute("switching.md.new").string());
}
