#pragma once

#include <string>

#include "strata/any_engine.hpp"
#include "strata/runtime/schedule/job.hpp"
#include "strata/runtime/schedule/status.hpp"

namespace strata::detail {

/// What never changes about a loaded engine.
struct engine_facts {
  std::string summary;  ///< The device, the cache and the storage, in one line.
  std::string device, storage;
  int context = 0, vocabulary = 0;
  int layers = 0, experts_per_layer = 0;  ///< Of routed experts, the draft layer's included.
  int cache_slots = 0;
  std::uint64_t dense_bytes = 0, cache_bytes = 0, device_bytes = 0, expert_bytes = 0, expert_ram_bytes = 0;
  snapshot_format format;
};

/// An engine on a thread of its own, behind a queue. Any thread may call it, and no call waits for the
/// engine. Callbacks come on the engine's thread, between steps.
class service {
 public:
  service(any_engine engine, prefix_cache_options conversations);
  /// Cancels all jobs, and waits for the thread and for conversations to reach the disk.
  ~service();

  const engine_facts& facts() const;

  /// Queues a job, and gives its id. Throws `usage_error` for a bad token, sampling option or length; one
  /// for a prompt that leaves no room for a reply begins "request exceeds the context window:".
  std::uint64_t submit(job work);

  /// At most one step old.
  scheduler_status status() const;

  /// Where each expert is, layer by layer.
  void map_experts(std::function<void(std::vector<expert_place>)> deliver);

  /// The conversation that finished last among those of an owner's `key`, or null.
  void last_conversation(std::string key, std::function<void(std::shared_ptr<const kv_snapshot>)> deliver);
  /// Lets later jobs go on from a conversation in the engine's `format`, such as one from a session file.
  void offer(std::shared_ptr<const kv_snapshot> saved);
  /// As `scheduler::erase`. `deliver` hears whether there was anything to drop.
  void erase(std::uint64_t label, std::function<void(bool)> deliver);

 private:
  class worker;

  std::unique_ptr<worker> worker_;
};

class expert_store;

/// Another engine for the same model, on other cards or cores, that shares another's experts in RAM, if
/// `experts` is not null. The two may run at once, and end in any order. Defined, like `open_engine`, by the
/// back end.
any_engine open_replica(const std::shared_ptr<expert_store>& experts, const std::filesystem::path& model,
                        const engine_options& options);

}  // namespace strata::detail
