#pragma once

#include "strata/hub/found_model.hpp"
#include "strata/serve/hooks.hpp"
#include "strata/serve/options.hpp"
#include "strata/serve/service.hpp"

namespace strata::detail::serve {

using running_engine = std::unique_ptr<service>;

/// The bytes that a loaded model's plan takes: of RAM, and of the GPU on which it takes most.
struct footprint {
  std::uint64_t ram = 0, vram = 0;
};

/// The other models that stay loaded while one more loads.
struct neighbours {
  footprint taken;
  std::uint64_t ram_for_all = 0;  ///< The RAM that was available before any of them was loaded.
  bool only_embed = false;        ///< Whether they are all embedding or reranking models.
};

/// Loads the engine of each replica. Its calls block for as long as loading takes, and must come from one
/// thread at a time.
class engine_loader {
 public:
  /// The arguments must outlive the loader. Throws `usage_error` if the GPUs or cores cannot be divided among
  /// the replicas.
  engine_loader(const found_model& model, const server_options& options, server_hooks& hooks);

  /// Whether the model's plan has room for all its experts beside `others`. Beside embedding models that take
  /// up to a third of the memory, any plan will do, since a large model would otherwise never share.
  bool fits_beside(const neighbours& others) const;
  /// What the engines that were loaded last take.
  footprint taken() const { return taken_; }

  /// Loads an engine for every replica, or throws and loads none. The engines share one copy of the experts
  /// in RAM.
  std::vector<running_engine> open_all(std::optional<std::uint64_t> vram_reserve, const neighbours& others);
  /// Reloads one replica that has failed while the others keep serving.
  running_engine open_again(int replica, std::optional<std::uint64_t> vram_reserve);

 private:
  /// The replica's options, with memory limits that leave `others` what they take.
  engine_options share_beside(int replica, const neighbours& others) const;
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
  neighbours others_;  ///< As they were when all the replicas were last loaded.
  footprint taken_;
  std::weak_ptr<expert_store> experts_;  ///< The experts that the running replicas share.
};

}  // namespace strata::detail::serve
