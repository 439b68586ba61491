#pragma once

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

/// Why experts are wanted. A prompt sweeps through them all, and must not push out what decode keeps using.
enum class read_purpose { load, prompt, decode };

/// An expert's bytes in host memory. They stay valid and unchanged while the lease and its storage live.
/// Any thread may drop it.
struct expert_lease {
  std::array<const std::byte*, 3> parts{};  ///< Gate, up and down.
  const std::byte* packed = nullptr;  ///< The device's address for the packed expert, if it can read it.
  std::shared_ptr<const void> hold;
};

/// An expert's worth is how often a token is expected to want it from RAM. This is that of one that the
/// device keeps for good.
inline constexpr float kept_by_device = -1;

/// What a storage policy is given. The catalogue and its files outlive the policy; the rest is only for its
/// constructor.
struct storage_context {
  const expert_catalogue& catalogue;
  /// Pins pages until the result goes, and gives the device's address for them, or null. One thread at a time
  /// may call it. Windows pins less than half of the RAM, so pin first what matters most.
  std::function<std::shared_ptr<std::byte>(std::byte* pages, std::size_t bytes)> pin;
  /// Shares tasks among the engine's threads.
  std::function<void(int count, const std::function<void(int)>& task)> for_each;
  progress_callback progress;

  /// The RAM in which experts may be kept.
  std::uint64_t budget = UINT64_MAX;
  /// Beyond the budget there is RAM for so many experts on their way through.
  int transit_slots = 0;
  /// Of each expert of each layer, as far as is known at the start. May be empty.
  std::vector<std::vector<float>> worth{};
  /// Tells the user of a fallback. May be empty.
  std::function<void(std::string_view)> warn{};
  /// Stands in for the system's queue of reads. May be empty.
  std::function<std::unique_ptr<read_queue>(int depth)> open_queue{};
};

/// Decides how experts' bytes reach host memory. It sees ids and bytes, and is called by one thread at a
/// time.
///
/// `submit` starts reading a batch from one layer, and returns at once. `take` gives exactly the file's
/// bytes, whether or not the expert was submitted, and waits only if it is not `ready`. It throws `error` if
/// it cannot. A policy may also have any of the hints of `any_storage`, and `check_conformance` tests it.
///
/// Models: `storage::mmap`, `storage::unbuffered`, `storage::cached_overlapped`, `storage::resident`.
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

  // The hints.

  /// These experts, likeliest first, may be worth reading when the drive has nothing else to do. They take
  /// the place of earlier guesses. A prompt's are all of one layer.
  virtual void anticipate(std::span<const expert_id> /*guesses*/, read_purpose /*why*/) {}
  /// Gives the present worth of each of a layer's experts.
  virtual void rank(int /*layer*/, std::span<const float> /*worth*/) {}
  /// Whether an expert that is ready would be leased with a `packed` address. A policy that pins, and does
  /// not say, is asked for the lease.
  virtual bool is_pinned(expert_id /*id*/) { return false; }
  /// The caller has some microseconds to spare. Returns whether reads are under way.
  virtual bool poll() { return false; }
  /// Throws if bytes that were leased may since have been lost. It is called before a result is believed.
  virtual void verify() {}
  /// What has been read from the drive since the last call.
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

// What a policy of one's own is written with.
using detail::expert_lease;
using detail::kept_by_device;
using detail::read_purpose;
using detail::storage_context;
using detail::storage_policy;

}  // namespace strata
