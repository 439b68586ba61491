#include "common/exit_status.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <new>

#include "common/console.hpp"
#include "strata/core/error.hpp"
#include "strata/core/option_name.hpp"

namespace strata::app {
namespace {

/// Spells a field of the library's options as the flag that sets it, for error messages.
std::string spell_as_flag(std::string_view field, std::string_view value) {
  static const std::map<std::string_view, std::string_view> other_names{
      {"cards", "gpus"},
      {"draft_file", "mtp"},
      {"image_tokens", "image-max-tokens"},
      {"least_free_ram", "conversation-cache-min-free-mib"},
      {"mmproj_file", "mmproj"},
      {"pcie_fraction", "pcie-frac"},
      {"window_rows", "spec"}};
  const auto other = other_names.find(field);
  std::string flag = fmt::format("--{}", other == other_names.end() ? field : other->second);
  std::ranges::replace(flag, '_', '-');
  return value.empty() ? flag : fmt::format("{} {}", flag, value);
}

}  // namespace

exit_status run_program(std::string_view name, const std::function<void()>& work) {
  detail::spell_options_with(spell_as_flag);
  const auto report = [&](std::string_view problem, exit_status status) {
    note(fmt::format("{}: {}", name, problem));
    return status;
  };
  try {
    work();
    return done;
  } catch (const usage_error& problem) {
    return report(problem.what(), wrong_usage);
  } catch (const std::bad_alloc&) {
    return report("out of memory; free some RAM, or lower --max-context", failed);
  } catch (const std::exception& problem) {
    return report(problem.what(), failed);
  }
}

}  // namespace strata::app
