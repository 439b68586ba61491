#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <span>

#include "strata/core/ids.hpp"
#include "strata/core/progress.hpp"
#include "strata/storage/catalogue.hpp"

namespace strata::detail {

/// Why experts are wanted. A prompt sweeps through them all, and must not push out what decode keeps using.
enum class read_purpose { load, prompt, decode };

/// An expert's bytes in host memory. They stay valid and unchanged while the lease and its storage live.
struct expert_lease {
  std::array<const std::byte*, 3> parts{};  ///< Gate, up and down.
  const std::byte* packed = nullptr;  ///< The device's address for the packed expert, if it can read it.
  std::shared_ptr<const void> hold;
};

/// What a storage policy is given. All of it outlives the policy.
struct storage_context {
  const expert_catalogue& catalogue;
  /// Pins pages until the result goes, and gives the device's address for them, or null.
  std::function<std::shared_ptr<std::byte>(std::byte* pages, std::size_t bytes)> pin;
  /// Shares tasks among the engine's threads.
  std::function<void(int count, const std::function<void(int)>& task)> for_each;
  progress_callback progress;
};

/// Decides how experts' bytes reach host memory. It sees ids and bytes, and is called from one thread.
///
/// `submit` starts reading a batch and returns at once. `take` gives exactly the file's bytes, whether or
/// not the expert was submitted, and waits only if it is not `ready`. It throws `error` if it cannot.
///
/// Models: `storage::mmap`, `storage::resident`.
template <class S>
concept storage_policy =
    std::constructible_from<S, const storage_context&> &&
    requires(S& storage, std::span<const expert_id> batch, expert_id id, read_purpose why) {
      storage.submit(batch, why);
      { storage.ready(id) } -> std::same_as<bool>;
      { storage.take(id, why) } -> std::same_as<expert_lease>;
    };

/// Any storage policy, so that the code that uses one is compiled once.
class any_storage {
 public:
  virtual ~any_storage() = default;
  virtual void submit(std::span<const expert_id> batch, read_purpose why) = 0;
  virtual bool ready(expert_id id) = 0;
  virtual expert_lease take(expert_id id, read_purpose why) = 0;
};

using storage_factory = std::unique_ptr<any_storage> (*)(const storage_context&);

template <storage_policy Storage>
std::unique_ptr<any_storage> make_storage(const storage_context& context) {
  struct erased final : any_storage {
    explicit erased(const storage_context& given) : policy(given) {}
    void submit(std::span<const expert_id> batch, read_purpose why) override { policy.submit(batch, why); }
    bool ready(expert_id id) override { return policy.ready(id); }
    expert_lease take(expert_id id, read_purpose why) override { return policy.take(id, why); }
    Storage policy;
  };
  return std::make_unique<erased>(context);
}

}  // namespace strata::detail
