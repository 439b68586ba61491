#pragma once

#include "strata/hub/found_model.hpp"
#include "strata/serve/hooks.hpp"
#include "strata/serve/options.hpp"
#include "strata/serve/service.hpp"

namespace strata::detail::serve {

using running_engine = std::unique_ptr<service>;

/// Starts a model's engines. Its calls take as long as loading does, and come from one thread at a time.
class engine_loader {
 public:
  /// The arguments must outlive it. Throws `usage_error` if the replicas cannot share the machine.
  engine_loader(const found_model& model, const server_options& options, server_hooks& hooks);

  /// One for each replica, or none: they share their experts.
  std::vector<running_engine> open_all(std::optional<std::uint64_t> vram_reserve);
  /// For a replica that failed while others serve.
  running_engine open_again(int replica, std::optional<std::uint64_t> vram_reserve);

 private:
  /// Throws if its cards have too little free.
  engine_options options_for(int replica, std::optional<std::uint64_t> vram_reserve) const;
  any_engine open(int replica, std::optional<std::uint64_t> vram_reserve);
  running_engine start(any_engine engine, int replica) const;

  const found_model& model_;
  const server_options& options_;
  server_hooks& hooks_;
  std::string digest_;  ///< Of the model whose tokenizer and template the server has.
  std::vector<engine_options> shares_;
  std::weak_ptr<expert_store> experts_;  ///< Of the replicas that are running.
};

}  // namespace strata::detail::serve
