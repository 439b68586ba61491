// Defines `open_engine` and its siblings for a program that has no GPU back end.

#include "engines/host.hpp"

namespace strata {

std::optional<std::string> detail::problem_with_cards() { return std::nullopt; }

any_engine open_engine(const std::filesystem::path& model, const engine_options& options) {
  return detail::open_on_host(model, options, nullptr);
}

any_engine detail::open_replica(const std::shared_ptr<expert_store>& experts,
                                const std::filesystem::path& model, const engine_options& options) {
  return open_on_host(model, options, experts);
}

detail::machine_survey detail::survey_machine(const std::filesystem::path& model,
                                              const engine_options& options, bool measures) {
  return survey_on_host(model, options, measures);
}

}  // namespace strata
