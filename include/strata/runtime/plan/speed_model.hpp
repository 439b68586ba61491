#pragma once

#include "strata/runtime/plan/bandwidths.hpp"
#include "strata/runtime/plan/engine_plan.hpp"

namespace strata::detail {

/// What would go where on this machine, and how fast its memories are.
struct machine_survey {
  engine_plan plan;
  bandwidths rates;
};

/// Loads nothing. Defined, like `open_engine`, by the back end that the program is linked with.
machine_survey survey_machine(const std::filesystem::path& model, const engine_options& options);

/// The least time for one token without drafts: what the device reads over its rate, plus what misses over
/// the rates of the link and the host together.
double decode_floor_seconds(const machine_survey& survey, double hit_rate);

/// The share of picks that a cache of this size serves, going by figures published for Flash-Next.
double expected_hit_rate(const memory_plan& plan);

/// Why this program's GPU back end can use no card, and the cure. Unset if it can, or if there is no such
/// back end.
std::optional<std::string> problem_with_cards();

}  // namespace strata::detail
