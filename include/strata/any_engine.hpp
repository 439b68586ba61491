#pragma once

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

/// Which kernels read teacher-forced tokens. They may round differently.
enum class logits_path { prompt, decode };

/// A loaded model, whatever its policies. Call it from one thread at a time. Failures are thrown as `error`,
/// and leave it usable.
class any_engine {
 public:
  explicit any_engine(std::unique_ptr<detail::model_runner> runner);
  any_engine(any_engine&& other) noexcept;
  any_engine& operator=(any_engine&& other) noexcept;
  ~any_engine();

  int vocabulary_size() const;
  int context_length() const;
  /// One line that says what was picked: the device, the cache and the storage.
  std::string summary() const;
  /// What a user should know of the load: the fallbacks that it took, or a stretched context.
  std::vector<std::string> warnings() const;

  generation generate(const generation_request& request, const token_callback& on_token = {});

  /// Reads `tokens` afresh, and hands `on_row` the logits that follow each.
  engine_counters logits(std::span<const token_id> tokens, logits_path path,
                         const std::function<void(std::span<const float>)>& on_row);

  /// For this project's own programs and tests.
  detail::model_runner& detail_runner() const;
  detail::scheduler& detail_scheduler() const { return *scheduler_; }

 private:
  std::unique_ptr<detail::scheduler> scheduler_;
};

/// Loads a GGUF model (any shard, or a folder of them) with the back end that the program was linked with,
/// and the policies that `options` name.
any_engine open_engine(const std::filesystem::path& model, const engine_options& options = {});

}  // namespace strata
