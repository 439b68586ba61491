#include "engines/host.hpp"

#include "cpu/backend.hpp"
#include "engines/built_in.hpp"

namespace strata::detail {

any_engine open_on_host(const std::filesystem::path& model, const engine_options& options,
                        const std::shared_ptr<expert_store>& experts) {
  return open_on<cpu::backend>(model, options, experts);
}

machine_survey survey_on_host(const std::filesystem::path& model, const engine_options& options,
                              bool measures) {
  return survey_on<cpu::backend>(model, options, measures);
}

}  // namespace strata::detail
