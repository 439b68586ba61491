#pragma once

#include <string>

#include "strata/any_engine.hpp"
#include "strata/runtime/schedule/job.hpp"
#include "strata/runtime/schedule/status.hpp"

namespace strata::detail {

/// The properties of a loaded engine that never change.
struct engine_facts {
  std::string summary;  ///< The device, the cache and the storage, in one line.
  std::string device, storage;
  int context = 0, vocabulary = 0;
  /// The MoE layers, including the draft layer, and the routed experts in each.
  int layers = 0, experts_per_layer = 0;
  int cache_slots = 0;
  std::uint64_t dense_bytes = 0, cache_bytes = 0, device_bytes = 0, expert_bytes = 0, expert_ram_bytes = 0;
  snapshot_format format;
};

/// Runs an engine's scheduler on its own thread, behind a job queue. Any thread may call it, and no call
/// waits for the engine. Callbacks run on the engine's thread, between steps.
class service {
 public:
  service(any_engine engine, prefix_cache_options conversations);
  /// Cancels all jobs, and waits for the thread to end and for the prefix cache to be written to disk.
  ~service();

  const engine_facts& facts() const;

  /// Queues a job, and returns its id. Throws `usage_error` for a bad token, sampling option or length. If
  /// the prompt leaves no room for a reply, the message begins "request exceeds the context window:".
  std::uint64_t submit(job work);

  /// The scheduler's status, which is at most one step old.
  scheduler_status status() const;

  /// Calls `deliver` with the place of each expert (disk, RAM or the expert cache), layer by layer.
  void map_experts(std::function<void(std::vector<expert_place>)> deliver);

  /// Calls `deliver` with the snapshot of the conversation that finished last under the API key `key`, or
  /// with null.
  void last_conversation(std::string key, std::function<void(std::shared_ptr<const kv_snapshot>)> deliver);
  /// Adds a snapshot, such as one from a session file, to the prefix cache. It must be in the engine's
  /// `format`.
  void offer(std::shared_ptr<const kv_snapshot> saved);
  /// Runs `scheduler::erase`, and calls `deliver` with whether there was anything to drop.
  void erase(std::uint64_t label, std::function<void(bool)> deliver);

 private:
  class worker;

  std::unique_ptr<worker> worker_;
};

class expert_store;

/// Opens another engine for the same model, on other GPUs or cores. If `experts` is not null, the new engine
/// shares those experts in RAM instead of loading its own. The engines may run concurrently, and be destroyed
/// in any order. The back end defines this function, as it does `open_engine`.
any_engine open_replica(const std::shared_ptr<expert_store>& experts, const std::filesystem::path& model,
                        const engine_options& options);

}  // namespace strata::detail
