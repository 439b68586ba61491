#pragma once

// The storage policy interface. A storage policy brings routed experts' weights from the model's files into
// host RAM, and decides which of them stay there. The engine runs them on the CPU or copies them to the GPU.

#include <concepts>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "strata/core/ids.hpp"
#include "strata/core/progress.hpp"
#include "strata/storage/catalogue.hpp"

namespace strata::detail {

class read_queue;

/// Why experts are being read: to fill the device's expert cache (`load`), for prefill (`prompt`), or for
/// decode. Prefill scans nearly every expert, and must not evict the experts that decode keeps reusing.
enum class read_purpose { load, prompt, decode };

/// A reference to one expert's weights in host memory. The bytes stay valid and unchanged as long as both the
/// lease and the storage policy exist. Any thread may destroy the lease.
struct expert_lease {
  std::array<const std::byte*, 3> parts{};  ///< The gate, up and down matrices.
  /// If the three matrices are packed into one block of pinned memory, the address at which the device can
  /// read that block. Otherwise null.
  const std::byte* packed = nullptr;
  std::shared_ptr<const void> hold;  ///< Keeps the bytes alive, or tells the policy that they are in use.
};

/// An expert's "worth" is its score for staying in RAM: roughly, how often a token selects it. This special
/// value marks an expert that the device keeps in VRAM for the long term (in the expert cache's "core"), and
/// that therefore needs no copy in RAM.
inline constexpr float kept_by_device = -1;

/// The argument of a storage policy's constructor. The catalogue, which says where the experts are in the
/// model's files, and those files outlive the policy. The other members may be used only during construction.
struct storage_context {
  const expert_catalogue& catalogue;
  /// Pins (page-locks) memory until the returned pointer is released. Returns the device's address for it, or
  /// null if pinning is refused. Call it from one thread at a time. Windows pins less than half of the RAM,
  /// so pin the most important memory first.
  std::function<std::shared_ptr<std::byte>(std::byte* pages, std::size_t bytes)> pin;
  /// A parallel for: runs `task(0)` to `task(count - 1)` on the engine's threads.
  std::function<void(int count, const std::function<void(int)>& task)> for_each;
  progress_callback progress;

  /// The bytes of RAM that the policy may use to keep experts.
  std::uint64_t budget = UINT64_MAX;
  /// On top of the budget, the policy may allocate temporary buffers for this many experts that it reads but
  /// does not keep.
  int transit_slots = 0;
  /// Each expert's initial score for staying in RAM, indexed by MoE layer and then by expert: its selections
  /// per token in earlier runs, or `kept_by_device`. May be empty.
  std::vector<std::vector<float>> worth{};
  /// Reports a warning to the user, such as a fallback to slower reads. May be empty.
  std::function<void(std::string_view)> warn{};
  /// Replaces the OS's asynchronous read queue, for example in tests. May be empty.
  std::function<std::unique_ptr<read_queue>(int depth)> open_queue{};
};

/// A storage policy decides how experts' weights reach host memory. It deals only in expert ids and bytes,
/// and is called by one thread at a time.
///
/// - `submit` starts reading a batch of experts from one MoE layer, and returns immediately.
/// - `ready` says whether `take` would return without waiting.
/// - `take` returns a lease on exactly the bytes in the file, whether or not the expert was submitted. It
///   blocks only if the expert is not `ready`, and throws `error` if the expert cannot be read.
///
/// A policy may also define any of the optional hints listed in `any_storage`. Test a new policy with
/// `check_conformance`. The built-in ones are `storage::mmap`, `storage::unbuffered`,
/// `storage::cached_overlapped` and `storage::resident`.
template <class S>
concept storage_policy =
    std::constructible_from<S, const storage_context&> &&
    requires(S& storage, std::span<const expert_id> batch, expert_id id, read_purpose why) {
      storage.submit(batch, why);
      { storage.ready(id) } -> std::same_as<bool>;
      { storage.take(id, why) } -> std::same_as<expert_lease>;
    };

/// A type-erased storage policy, so that the code that uses policies is compiled only once.
class any_storage {
 public:
  virtual ~any_storage() = default;
  virtual void submit(std::span<const expert_id> batch, read_purpose why) = 0;
  virtual bool ready(expert_id id) = 0;
  virtual expert_lease take(expert_id id, read_purpose why) = 0;

  // Optional hints. A policy may leave out any of them.

  /// Prefetch hint: the policy may read these predicted experts, most likely first, while the disk is
  /// otherwise idle. Each call replaces the earlier predictions. In prefill they all belong to one layer.
  virtual void anticipate(std::span<const expert_id> /*predictions*/, read_purpose /*why*/) {}
  /// Tells the policy the current score for staying in RAM of each expert of a layer, to guide its evictions.
  /// A score may be `kept_by_device`.
  virtual void rank(int /*layer*/, std::span<const float> /*worth*/) {}
  /// Whether this ready expert is in pinned memory, so that its lease would have a `packed` address. If a
  /// policy pins memory but does not define this hint, the engine takes a lease to find out.
  virtual bool is_pinned(expert_id /*id*/) { return false; }
  /// Called when the engine has a few microseconds to spare, so that the policy can advance its reads.
  /// Returns whether any read is still in progress.
  virtual bool poll() { return false; }
  /// Throws if leased bytes may have become invalid, for example because a mapped file was truncated. The
  /// engine calls it before it trusts a result computed from them.
  virtual void verify() {}
  /// Returns the bytes read from disk since the last call.
  virtual std::uint64_t count_drive_bytes() { return 0; }
};

template <storage_policy Storage>
class erased_storage final : public any_storage {
 public:
  explicit erased_storage(const storage_context& context) : policy_(context) {}

  void submit(std::span<const expert_id> batch, read_purpose why) override { policy_.submit(batch, why); }
  bool ready(expert_id id) override { return policy_.ready(id); }
  expert_lease take(expert_id id, read_purpose why) override {
    expert_lease lease = policy_.take(id, why);
    has_leased_pinned_ = has_leased_pinned_ || lease.packed;
    return lease;
  }

  void anticipate([[maybe_unused]] std::span<const expert_id> predictions,
                  [[maybe_unused]] read_purpose why) override {
    if constexpr (requires { policy_.anticipate(predictions, why); }) policy_.anticipate(predictions, why);
  }
  void rank([[maybe_unused]] int layer, [[maybe_unused]] std::span<const float> worth) override {
    if constexpr (requires { policy_.rank(layer, worth); }) policy_.rank(layer, worth);
  }
  bool is_pinned(expert_id id) override {
    if constexpr (requires { policy_.is_pinned(id); }) return policy_.is_pinned(id);
    return has_leased_pinned_ && policy_.ready(id) && policy_.take(id, read_purpose::load).packed;
  }
  bool poll() override {
    if constexpr (requires { policy_.poll(); }) return policy_.poll();
    return false;
  }
  void verify() override {
    if constexpr (requires { policy_.verify(); }) policy_.verify();
  }
  std::uint64_t count_drive_bytes() override {
    if constexpr (requires { policy_.count_drive_bytes(); }) return policy_.count_drive_bytes();
    return 0;
  }

 private:
  Storage policy_;
  bool has_leased_pinned_ = false;
};

using storage_factory = std::unique_ptr<any_storage> (*)(const storage_context&);

template <storage_policy Storage>
std::unique_ptr<any_storage> make_storage(const storage_context& context) {
  return std::make_unique<erased_storage<Storage>>(context);
}

}  // namespace strata::detail

namespace strata {

// The public names that a custom storage policy needs.
using detail::expert_lease;
using detail::kept_by_device;
using detail::read_purpose;
using detail::storage_context;
using detail::storage_policy;

}  // namespace strata
