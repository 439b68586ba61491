#pragma once

#include <algorithm>

#include "strata/experts/guesses.hpp"
#include "strata/experts/ladder.hpp"

namespace strata::detail {

/// Keeps the link busy while the device does a layer's dense work, with the experts that the layer is likely
/// to miss. It sends only as many as will land before the layer's router runs, and never while the device is
/// fetching, so that it delays nothing.
///
/// The device may pick any expert that was cached when the step began. So only slots that were empty then are
/// filled, and each layer leaves a few empty for the next step.
template <backend Backend>
class expert_prefetcher {
 public:
  expert_prefetcher(expert_ladder<Backend>& ladder, double link_rate, pick_counts& counts)
      : ladder_(ladder), link_rate_(link_rate), counts_(counts) {}

  /// The device has begun to fetch so many bytes.
  void note_fetch(std::size_t bytes) {
    if (bytes > 0)
      fetch_ends_ = link_rests_ = std::max(now(), link_rests_) + static_cast<double>(bytes) / link_rate_;
  }

  /// Whether it is time to `send_for` the next layer.
  bool is_due() const { return now() > fetch_ends_ - guessing_seconds - start_up_seconds; }

  /// About how long the device takes over a layer's experts, once it has them.
  double experts_seconds(int rows) const { return 0.3 * dense_seconds_[rows - 1]; }

  /// The device has its plan for a layer, and `bank` comes next. `forecast` may be empty. While the host's
  /// threads are `busy` they cannot copy an expert into pinned memory; if one needs that, it returns false.
  bool send_for(int bank, int rows, std::span<const float> forecast, bool busy) {
    const expert_cache& cache = ladder_.cache;
    const expert_shape& shape = ladder_.catalogue[bank].shape;
    const double start = std::max(now(), fetch_ends_);
    const double deadline = start + dense_seconds_[rows - 1] - margin_seconds;
    dense_began_ = forecast.empty() ? 0 : start;
    const std::span<const int> guesses = forecast.empty()
                                             ? guesser_.from_heat(cache, bank, shape, spare_slots(bank, rows))
                                             : guesser_.from_forecast(cache, bank, shape, forecast);
    return guesses.empty() || send(bank, guesses, start, deadline, busy);
  }

  /// Lets a layer's core follow the work, when the link has time.
  void renew_core(int bank) {
    if (ladder_.cache.core_slots(bank) == 0 || !ladder_.renew_core(bank)) return;
    const std::size_t bytes = ladder_.catalogue[bank].shape.packed_bytes();
    link_rests_ = std::max(now(), link_rests_) + static_cast<double>(bytes) / link_rate_;
    counts_.fill_bytes += bytes;
  }

  /// Publishes what has landed. A miss that is about to land is worth a short wait: the link is no use to a
  /// fetch until then, and the CPU would take longer.
  void gather(int bank, std::span<const miss> misses) {
    const auto arriving = [&](const miss& one) {
      return ladder_.cache.holds({bank, one.expert}) && !ladder_.cache.find({bank, one.expert});
    };
    ladder_.uploader.collect();
    const double limit = now() + longest_wait_seconds;
    while (std::ranges::any_of(misses, arriving)) {
      ladder_.uploader.poll();
      ladder_.uploader.collect();
      if (now() > limit || link_rests_ > limit) break;
    }
  }

  /// The device has posted its next layer.
  void note_post(int rows) {
    if (dense_began_ == 0) return;
    const double seconds = now() - std::exchange(dense_began_, 0);
    double& usual = dense_seconds_[rows - 1];
    usual += 0.05 * (std::clamp(seconds, 0.0, 2 * usual + first_guess_seconds) - usual);
  }

  /// How many slots of a layer should stand empty for the next step.
  int spare_slots(int bank, int rows) const {
    const auto bytes = static_cast<double>(ladder_.catalogue[bank].shape.packed_bytes());
    const double crossings = std::min(dense_seconds_[rows - 1] * link_rate_ / bytes, most_spare_slots - 1.0);
    return std::min(1 + static_cast<int>(crossings), ladder_.cache.usable_slots(bank) / 3);
  }

 private:
  static constexpr double start_up_seconds = 6e-6;  // From asking for a copy to its first byte.
  static constexpr double margin_seconds = 8e-6;    // Landing late costs more than a guess gains.
  static constexpr double guessing_seconds = 6e-6;
  static constexpr double longest_wait_seconds = 40e-6;
  static constexpr double first_guess_seconds = 1e-4;
  static constexpr int most_spare_slots = 8;

  double now() const { return clock_.seconds(); }

  bool send(int bank, std::span<const int> guesses, double start, double deadline, bool busy) {
    expert_cache& cache = ladder_.cache;
    while (now() < start - start_up_seconds) {
    }
    const std::size_t bytes = ladder_.catalogue[bank].shape.packed_bytes();
    for (const int expert : guesses) {
      // A link too slow to land one in time still teaches the cache.
      const bool resting = link_rests_ <= std::max(now(), start);
      const double lands =
          std::max(link_rests_, now() + start_up_seconds) + static_cast<double>(bytes) / link_rate_;
      if (cache.empty_slots(bank) == 0 || (lands > deadline && !(resting && expert == guesses.front())))
        break;
      const expert_id id{bank, expert};
      if (!ladder_.storage.ready(id)) continue;
      expert_lease lease = ladder_.storage.take(id, read_purpose::decode);
      if (busy && !lease.packed) return false;
      ladder_.uploader.fill(id, std::move(lease), cache.claim(id));
      ladder_.uploader.flush();
      link_rests_ = lands;
      counts_.fill_bytes += bytes;
    }
    return true;
  }

  expert_ladder<Backend>& ladder_;
  double link_rate_;
  pick_counts& counts_;
  miss_guesser guesser_;

  stopwatch clock_;
  double fetch_ends_ = 0, link_rests_ = 0, dense_began_ = 0;
  /// From one layer's answer to the next layer's post, by the window's rows.
  std::vector<double> dense_seconds_ = std::vector<double>(max_decode_rows, first_guess_seconds);
};

}  // namespace strata::detail
