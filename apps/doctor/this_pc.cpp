#include "doctor/this_pc.hpp"

#include <fmt/core.h>

#include "cpu/backend.hpp"

namespace strata::app {

detail::doctor::machine examine_this_pc(const std::string& model, const engine_options& options) {
  const detail::command nvidia_smi{{"nvidia-smi", fmt::format("--query-gpu={}", detail::doctor::nvidia_query),
                                    "--format=csv,noheader,nounits"}};
  detail::doctor::machine pc = detail::doctor::examine(model, options, nvidia_smi);
  pc.backend = STRATA_BACKEND;
  pc.least_nvidia_driver = STRATA_NVIDIA_DRIVER;
  detail::cpu::backend host({.threads = options.threads, .isa = options.isa});
  examine_cpu(pc, host);
  return pc;
}

}  // namespace strata::app
