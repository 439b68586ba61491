#include "pool/load_arbiter.hpp"

#include <algorithm>

#include "pool/model_pool.hpp"

namespace strata::detail::serve {

load_arbiter::turn::turn(load_arbiter& arbiter) : arbiter_(arbiter) {
  std::unique_lock lock(arbiter.mutex_);
  const std::uint64_t mine = arbiter.turns_begun_++;
  arbiter.turn_ended_.wait(lock, [&] { return arbiter.turns_ended_ == mine; });
}

load_arbiter::turn::~turn() {
  const std::lock_guard lock(arbiter_.mutex_);
  ++arbiter_.turns_ended_;
  arbiter_.turn_ended_.notify_all();
}

neighbours load_arbiter::turn::make_room(const model_pool& pool, const engine_loader& loader) {
  std::unique_lock lock(arbiter_.mutex_);
  const std::vector<member> members = arbiter_.members_;
  lock.unlock();

  std::vector<std::pair<member, residency>> loaded;
  for (const member& other : members)
    if (const auto held = other.pool == &pool ? std::nullopt : other.pool->resident())
      loaded.emplace_back(other, *held);
  // The last is the first to go: chat models before embedding models, idle ones before busy ones, and then
  // the least recently used.
  std::ranges::sort(loaded, std::greater(), [](const auto& one) {
    return std::tuple(one.first.embeds, one.second.busy, one.second.last_use);
  });
  for (; !loaded.empty(); loaded.pop_back()) {
    neighbours staying{.ram_for_all = arbiter_.ram_for_all_, .only_embed = loaded.back().first.embeds};
    for (const auto& [other, held] : loaded) {
      staying.taken.ram += held.taken.ram;
      staying.taken.vram += held.taken.vram;
    }
    const bool has_place = arbiter_.most_loaded_ == 0 || std::ssize(loaded) < arbiter_.most_loaded_;
    if (has_place && loader.fits_beside(staying)) return staying;
    loaded.back().first.pool->give_way();
  }
  arbiter_.ram_for_all_ = available_memory();
  return {};
}

void load_arbiter::add(model_pool& pool, bool embeds) {
  const std::lock_guard lock(mutex_);
  members_.push_back({&pool, embeds});
}

void load_arbiter::clear() {
  const turn last(*this);
  const std::lock_guard lock(mutex_);
  members_.clear();
}

}  // namespace strata::detail::serve
