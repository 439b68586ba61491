#pragma once

#include "strata/hub/found_model.hpp"
#include "strata/serve/hooks.hpp"
#include "strata/serve/options.hpp"
#include "strata/serve/service.hpp"

namespace strata::detail::serve {

using running_engine = std::unique_ptr<service>;

/// Loads the engine of each replica. Its calls block for as long as loading takes, and must come from one
/// thread at a time.
class engine_loader {
 public:
  /// The arguments must outlive the loader. Throws `usage_error` if the GPUs or cores cannot be divided among
  /// the replicas.
  engine_loader(const found_model& model, const server_options& options, server_hooks& hooks);

  /// Loads an engine for every replica, or throws and loads none. The engines share one copy of the experts
  /// in RAM.
  std::vector<running_engine> open_all(std::optional<std::uint64_t> vram_reserve);
  /// Reloads one replica that has failed while the others keep serving.
  running_engine open_again(int replica, std::optional<std::uint64_t> vram_reserve);

 private:
  /// The replica's options, with VRAM limits that leave `vram_reserve` bytes free. Throws if one of its GPUs
  /// has less free memory than the configured minimum.
  engine_options options_for(int replica, std::optional<std::uint64_t> vram_reserve) const;
  any_engine open(int replica, std::optional<std::uint64_t> vram_reserve);
  running_engine start(any_engine engine, int replica) const;

  const found_model& model_;
  const server_options& options_;
  server_hooks& hooks_;
  /// The model's digest at start-up. A reload must find the same model, because the server keeps its
  /// tokenizer and chat template.
  std::string digest_;
  std::vector<engine_options> shares_;
  std::weak_ptr<expert_store> experts_;  ///< The experts that the running replicas share.
};

}  // namespace strata::detail::serve
