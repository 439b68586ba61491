#pragma once

// The engine as most programs use it: open a model, generate from it, or get its logits.

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "strata/generation.hpp"
#include "strata/options.hpp"

namespace strata {

namespace detail {
class model_runner;
class scheduler;
}  // namespace detail

/// Which kernels compute teacher-forced logits: the prefill (`prompt`) or the decode ones. The two may round
/// differently.
enum class logits_path { prompt, decode };

/// A loaded model, with its storage, routing and back end types erased. Call it from one thread at a time.
/// Failures are thrown as `error`, and the engine stays usable after them.
class any_engine {
 public:
  explicit any_engine(std::unique_ptr<detail::model_runner> runner);
  any_engine(any_engine&& other) noexcept;
  any_engine& operator=(any_engine&& other) noexcept;
  ~any_engine();

  int vocabulary_size() const;
  int context_length() const;
  /// Returns one line that describes the chosen setup: the device, the expert cache and the storage policy.
  std::string summary() const;
  /// Returns the warnings from loading, such as a fallback that was taken or a context longer than the
  /// trained one.
  std::vector<std::string> warnings() const;

  /// Prefills the request's prompt and decodes a reply. Blocks until the reply has ended.
  generation generate(const generation_request& request, const token_callback& on_token = {});

  /// Runs `tokens` through the model as a new sequence (teacher forcing), and calls `on_row` with the
  /// next-token logits after each. Returns the run's expert counters.
  engine_counters logits(std::span<const token_id> tokens, logits_path path,
                         const std::function<void(std::span<const float>)>& on_row);
  /// The same for a text with pictures. Their tokens take the prefill kernels on either path.
  engine_counters logits(std::span<const token_id> tokens, std::span<const prompt_image> images,
                         logits_path path, const std::function<void(std::span<const float>)>& on_row);

  /// Internals for this project's own programs and tests. They are not a supported interface.
  detail::model_runner& detail_runner() const;
  detail::scheduler& detail_scheduler() const { return *scheduler_; }

 private:
  std::unique_ptr<detail::scheduler> scheduler_;
};

/// Loads a GGUF model (any shard, or a folder of them) with the back end that the program was linked with,
/// and the policies that `options` name.
any_engine open_engine(const std::filesystem::path& model, const engine_options& options = {});

}  // namespace strata
