#pragma once

// Opens engines on the CPU back end. Every build has these, and compiles them only once.

#include "strata/any_engine.hpp"
#include "strata/runtime/plan/speed_model.hpp"
#include "strata/serve/service.hpp"

namespace strata::detail {

any_engine open_on_host(const std::filesystem::path& model, const engine_options& options,
                        const std::shared_ptr<expert_store>& experts);
machine_survey survey_on_host(const std::filesystem::path& model, const engine_options& options,
                              bool measures);

}  // namespace strata::detail
