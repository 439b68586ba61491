// Defines `open_engine` and its siblings for a program that has a GPU back end.

#include "engines/built_in.hpp"
#include "engines/host.hpp"
#include "gpu/backend.hpp"
#include "gpu/card_choice.hpp"

namespace strata {
namespace {

/// Returns the reason to fall back on the CPU, if no GPU is usable. If the user named a GPU there is no
/// fallback, and opening that GPU fails instead.
std::optional<std::string> reason_to_fall_back(const engine_options& options) {
  const auto is_named = [](const card_choice& card) { return card.index != detail::best_card; };
  return std::ranges::any_of(options.cards, is_named) ? std::nullopt : detail::problem_with_cards();
}

any_engine open_where_asked(const std::filesystem::path& model, const engine_options& options,
                            const std::shared_ptr<detail::expert_store>& experts) {
  if (options.device == device_kind::cpu) return detail::open_on_host(model, options, experts);
  const std::optional<std::string> reason = reason_to_fall_back(options);
  if (!reason) return detail::open_on<detail::gpu::backend>(model, options, experts);
  any_engine engine = detail::open_on_host(model, options, experts);
  engine.detail_runner().store()->warn("running on the CPU alone, which is much slower, because " + *reason);
  return engine;
}

}  // namespace

std::optional<std::string> detail::problem_with_cards() {
  try {
    gpu::choose_card(gpu::vendor::list_cards(), best_card);
    return std::nullopt;
  } catch (const gpu::no_usable_card& problem) {
    return problem.cause;
  }
}

any_engine open_engine(const std::filesystem::path& model, const engine_options& options) {
  return open_where_asked(model, options, nullptr);
}

any_engine detail::open_replica(const std::shared_ptr<expert_store>& experts,
                                const std::filesystem::path& model, const engine_options& options) {
  return open_where_asked(model, options, experts);
}

detail::machine_survey detail::survey_machine(const std::filesystem::path& model,
                                              const engine_options& options, bool measures) {
  if (options.device == device_kind::cpu || reason_to_fall_back(options))
    return survey_on_host(model, options, measures);
  return survey_on<gpu::backend>(model, options, measures);
}

}  // namespace strata
