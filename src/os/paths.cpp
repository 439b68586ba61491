#include "strata/os/paths.hpp"

#include <filesystem>

#include "strata/core/fail.hpp"
#include "strata/core/wording.hpp"
#include "strata/os/variables.hpp"

namespace strata::detail {
namespace {

constexpr const char* home_variable =
    std::filesystem::path::preferred_separator == '/' ? "HOME" : "USERPROFILE";

/// Whether a path component is an unexpanded variable: "$NAME", "${NAME}" or "%NAME%".
bool is_variable(std::string_view part) {
  if (part.size() < 2) return false;
  return part.starts_with('$') || part.find("${") != std::string_view::npos ||
         (part.starts_with('%') && part.ends_with('%'));
}

}  // namespace

std::string home_folder() { return all_variables()[home_variable]; }

std::string with_home(const std::string& path) {
  if (path != "~" && !path.starts_with("~/") && !path.starts_with("~\\")) return path;
  const std::string home = home_folder();
  if (home.empty())
    fail<usage_error>("{} starts with ~, and {} is not set; give the whole path", quote(path), home_variable);
  return path == "~" ? home : (std::filesystem::path(home) / path.substr(2)).string();
}

std::string parse_path(const std::string& path) {
  const std::filesystem::path whole = with_home(path);
  std::filesystem::path so_far;
  for (const std::filesystem::path& part : whole) {
    const bool needs_shell = is_variable(part.string()) || (so_far.empty() && part.string().starts_with('~'));
    so_far /= part;
    std::error_code unknown;
    if (needs_shell && !std::filesystem::exists(so_far, unknown))
      fail<usage_error>("{} in {} is not expanded; give the whole path, or start it with ~/",
                        quote(part.string()), quote(path));
  }
  return whole.string();
}

}  // namespace strata::detail
