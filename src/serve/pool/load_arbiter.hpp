#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "pool/engine_loader.hpp"

namespace strata::detail::serve {

class model_pool;

/// Shares the machine's memory among a server's models. Loads take turns, in the order in which they were
/// asked for, and each first unloads as many other models as its plan needs. Any thread may call it.
class load_arbiter {
 public:
  /// The sole right to load a model. Its constructor waits until all earlier turns have ended.
  class turn {
   public:
    explicit turn(load_arbiter& arbiter);
    turn(const turn&) = delete;
    turn& operator=(const turn&) = delete;
    ~turn();

    /// Unloads other models until the one of `pool` and `loader` fits, and returns the memory that it must
    /// leave to those that stay. It waits for the running requests of each model that it unloads, so the
    /// caller must hold no pool's lock.
    neighbours make_room(const model_pool& pool, const engine_loader& loader);

   private:
    load_arbiter& arbiter_;
  };

  /// At most `most_loaded` models are loaded at once. 0 allows as many as fit.
  explicit load_arbiter(int most_loaded) : most_loaded_(most_loaded) {}

  /// `pool` must live until `clear` has returned.
  void add(model_pool& pool, bool embeds);
  /// Waits for the turns that have begun, and forgets all the pools.
  void clear();

  /// Forbids all further loads. Call it before stopping any pool: a pool that is stopping gives way without
  /// unloading its model, so the load that waited for it would take memory that is not free.
  void begin_stop() { stopping_ = true; }
  bool is_stopping() const { return stopping_; }

 private:
  struct member {
    model_pool* pool;
    bool embeds;
  };

  int most_loaded_;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable turn_ended_;
  std::uint64_t turns_begun_ = 0, turns_ended_ = 0;
  std::vector<member> members_;
  std::uint64_t ram_for_all_ = 0;  ///< The RAM that was available when no model was loaded.
};

}  // namespace strata::detail::serve
