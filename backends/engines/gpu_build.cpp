// The entry points of a program that has a GPU back end.

#include "engines/built_in.hpp"
#include "engines/host.hpp"
#include "gpu/backend.hpp"

namespace strata {
namespace {

any_engine open_where_asked(const std::filesystem::path& model, const engine_options& options,
                            const std::shared_ptr<detail::expert_supply>& experts) {
  if (options.device == device_kind::cpu) return detail::open_on_host(model, options, experts);
  return detail::open_on<detail::gpu::backend>(model, options, experts);
}

}  // namespace

any_engine open_engine(const std::filesystem::path& model, const engine_options& options) {
  return open_where_asked(model, options, nullptr);
}

any_engine detail::open_replica(const std::shared_ptr<expert_supply>& experts,
                                const std::filesystem::path& model, const engine_options& options) {
  return open_where_asked(model, options, experts);
}

detail::machine_survey detail::survey_machine(const std::filesystem::path& model,
                                              const engine_options& options) {
  if (options.device == device_kind::cpu) return survey_on_host(model, options);
  return survey_on<gpu::backend>(model, options);
}

}  // namespace strata
