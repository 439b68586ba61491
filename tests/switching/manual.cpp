// Generates the tables of docs/switching.md from the table of foreign options, and checks that the page is
// current.

#include <doctest/doctest.h>

#include <cctype>
#include <vector>

#include "common/foreign_table.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/wording.hpp"
#include "support/files.hpp"

using namespace strata::app;
using namespace strata::test;

namespace {

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result(text);
  for (std::size_t at = result.find(from); at != std::string::npos; at = result.find(from, at + to.size()))
    result.replace(at, from.size(), to);
  return result;
}

std::string names_of(const foreign_rule& rule) { return "`" + replaced(rule.names, " ", "`, `") + "`"; }

std::string theirs(const foreign_rule& rule) {
  std::string cell = names_of(rule);
  if (!rule.takes.empty()) cell += " " + replaced(rule.takes, "|", ", ");
  return cell;
}

std::string ours(const foreign_rule& rule) {
  std::string cell;
  for (const std::string_view setting : strata::detail::split(rule.becomes, ' ')) {
    if (setting.empty()) continue;
    if (std::isupper(static_cast<unsigned char>(setting.front())) != 0) {
      cell += "with `" + replaced(setting, "{}", "<value>") + "` ";
      continue;
    }
    const std::string flag = replaced(replaced(replaced(setting, "+=", " "), "=", " "), "|", "` or `--");
    cell += "`--" + replaced(flag, "{}", "<value>") + "` ";
  }
  if (!rule.condition.empty()) cell += "(" + std::string(rule.condition) + ") ";
  if (!rule.remark.empty()) cell += (cell.empty() ? "It " : "<br>It ") + std::string(rule.remark) + " ";
  return cell;
}

/// Whether the rule asks nothing of the user, so that the page only lists its names.
bool is_unneeded(const foreign_rule& rule) {
  return rule.becomes.empty() && rule.remark.starts_with("is not needed");
}

/// The names of an unneeded rule, with its values or its condition if it does not cover every value.
std::string list_entry(const foreign_rule& rule) {
  if (!rule.condition.empty()) return names_of(rule) + " (" + std::string(rule.condition) + ")";
  if (rule.takes.empty() || strata::detail::lower_case(rule.takes) != rule.takes) return names_of(rule);
  return names_of(rule) + " (if " + replaced(rule.takes, "|", " or ") + ")";
}

/// A table of the rules that change something or need an answer, and then a list of the rest by section.
std::string reference_for(const std::vector<foreign_section>& sections) {
  std::string table = "\n| Theirs | Here |\n|---|---|\n", list;
  for (const foreign_section& section : sections) {
    std::string entries;
    for (const foreign_rule& rule : section.rules) {
      if (is_unneeded(rule))
        entries += (entries.empty() ? "" : "; ") + list_entry(rule);
      else
        table += "| " + theirs(rule) + " | " + ours(rule) + "|\n";
    }
    if (entries.empty()) continue;
    if (sections.size() > 1) list += "- **" + std::string(section.title) + ":** ";
    list += entries + "\n";
  }
  return table + "\nThese are accepted but not needed. Each prints one line that says why.\n\n" + list + "\n";
}

/// Replaces the text between the two comments that mark the generated block for `engine`.
void regenerate(std::string& page, const std::string& engine, const std::vector<foreign_section>& sections) {
  const std::string opening =
      "<!-- " + engine + ": generated from apps/common/foreign_table.cpp by test-switching. -->\n";
  const std::size_t marker = page.find(opening);
  REQUIRE(marker != std::string::npos);
  const std::size_t start = marker + opening.size();
  const std::size_t end = page.find("<!-- End of the generated part. -->", start);
  REQUIRE(end != std::string::npos);
  page.replace(start, end - start, reference_for(sections));
}

}  // namespace

TEST_CASE("docs/switching.md matches the table of foreign options") {
  const std::string page = replaced(read_file(data_path("../../docs/switching.md")), "\r\n", "\n");
  std::vector<foreign_section> llama_cpp, other_strata;
  for (const foreign_section& section : foreign_table())
    (section.title == "llama.cpp" ? llama_cpp : other_strata).push_back(section);
  std::string fresh = page;
  regenerate(fresh, "llama.cpp", llama_cpp);
  regenerate(fresh, "Niko1221/Strata", other_strata);
  if (fresh == page) return;
  write_file("switching.md.new", fresh);
  FAIL("the page is stale; replace it with ", std::filesystem::absolute("switching.md.new").string());
}
