#include "registry.hpp"

#include <algorithm>
#include <deque>
#include <mutex>

#include "architectures/built_in.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/wording.hpp"

namespace strata::detail {
namespace {

/// The built-in architectures are listed here. They cannot register themselves from static initialisers,
/// because a linker drops the objects of a static library that nothing refers to.
struct registry {
  std::mutex mutex;
  /// A deque, so that adding an entry leaves references to the others valid.
  std::deque<architecture> entries{
      qwen4exp_architecture(),
      {.name = "qwen35moe", .layout = qwen35moe_layout, .read_drafter = read_standard_drafter},
      {.name = "qwen35", .layout = qwen35_layout, .read_drafter = read_standard_drafter},
      {"qwen3next", qwen3next_layout},
      {"qwen3moe", qwen3moe_layout},
      {"qwen3", qwen3_layout},
      glm5_next_architecture(),
      {"gpt-oss", gpt_oss_layout},
      {"gemma4", gemma4_layout},
      {"granitemoe", granitemoe_layout},
      {"llama", llama_layout}};
};

registry& the_registry() {
  static registry instance;
  return instance;
}

}  // namespace

const architecture& architecture_of(const model_file& source) {
  const std::string_view name = source.keys().text("general.architecture");
  registry& known = the_registry();
  const std::scoped_lock lock(known.mutex);
  std::string names;
  for (const architecture& each : known.entries) {
    if (each.name == name) return each;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", each.name);
  }
  fail("{}: the architecture {} is not supported; use a model that is one of {}", source.keys().origin(),
       quote(name), names);
}

}  // namespace strata::detail

namespace strata {

void register_architecture(std::string name, std::function<model_layout(const model_keys&)> layout) {
  if (name.empty() || !layout)
    detail::fail<usage_error>("an architecture lacks a name or a layout function; pass both");
  detail::registry& known = detail::the_registry();
  const std::scoped_lock lock(known.mutex);
  if (std::ranges::count(known.entries, name, &detail::architecture::name) > 0)
    detail::fail<usage_error>("the architecture {} is already registered; register each name once",
                              detail::quote(name));
  known.entries.push_back({std::move(name), std::move(layout)});
}

}  // namespace strata
