// The entry points of a program that has a GPU back end.

#include "engines/built_in.hpp"
#include "engines/host.hpp"
#include "gpu/backend.hpp"

namespace strata {

any_engine open_engine(const std::filesystem::path& model, const engine_options& options) {
  if (options.device == device_kind::cpu) return detail::open_on_host(model, options);
  return detail::open_on<detail::gpu::backend>(model, options);
}

detail::machine_survey detail::survey_machine(const std::filesystem::path& model,
                                              const engine_options& options) {
  if (options.device == device_kind::cpu) return survey_on_host(model, options);
  return survey_on<gpu::backend>(model, options);
}

}  // namespace strata
