#include "metrics/rate_monitor.hpp"

#include <algorithm>

#include "strata/os/process.hpp"

namespace strata::detail::serve {
namespace {

constexpr double window_seconds = 3;

/// How much a counter has grown. If it has fallen, the engine was restarted and has counted from zero.
template <class Count>
Count growth(Count before, Count now) {
  return now >= before ? now - before : now;
}

pick_counts growth(const pick_counts& before, pick_counts now) {
  pick_counts::detail_for_each_member(
      [&](auto member) { now.*member = growth(before.*member, now.*member); });
  return now;
}

decode_figures decoding_between(const work_totals& before, const work_totals& now) {
  const auto more = [&](auto member) { return static_cast<double>(growth(before.*member, now.*member)); };
  return {.selections = growth(before.experts.decode, now.experts.decode),
          .windows = more(&work_totals::windows),
          .tokens = more(&work_totals::new_tokens),
          .drafted = more(&work_totals::drafted),
          .accepted = more(&work_totals::accepted),
          .seconds = more(&work_totals::decode_seconds),
          .draft_seconds = more(&work_totals::draft_seconds)};
}

}  // namespace

void rate_monitor::sample(const pool_report& pool, const request_log& log) {
  snapshot now{age_.seconds(), process_cpu_seconds(), log.prefilled_tokens, log.generated_tokens, {}};
  for (const engine_report& engine : pool.engines) now.engines[engine.replica] = engine.status.totals;

  const std::lock_guard lock(mutex_);
  history_.push_back(now);
  while (history_.size() > 2 && now.time - history_.front().time > window_seconds) history_.pop_front();
  snapshot& before = history_.front();
  if (now.time <= before.time) return;

  pick_counts traffic;
  for (const auto& [replica, totals] : now.engines) {
    const work_totals& earlier = before.engines[replica];
    const decode_figures latest = decoding_between(earlier, totals);
    if (latest.windows > 0) decoding_[replica] = latest;
    traffic += latest.selections;
    traffic += growth(earlier.experts.prompt, totals.experts.prompt);
  }
  const auto rate = [&](auto amount) { return static_cast<double>(amount) / (now.time - before.time); };
  rates_ = {.new_tokens = rate(now.generated_tokens - before.generated_tokens),
            .prompt_tokens = rate(now.prefilled_tokens - before.prefilled_tokens),
            .pcie_bytes = rate(traffic.pcie_bytes + traffic.fill_bytes),
            .cpu_bytes = rate(traffic.cpu_bytes),
            .drive_bytes = rate(traffic.drive_bytes),
            .cpu_share = rate(now.cpu_seconds - before.cpu_seconds) /
                         std::max(1U, std::thread::hardware_concurrency())};
}

void rate_monitor::note_progress(load_progress progress) {
  const std::lock_guard lock(mutex_);
  progress_ = std::move(progress);
}

live_rates rate_monitor::rates() const {
  const std::lock_guard lock(mutex_);
  return rates_;
}

decode_figures rate_monitor::decoding(int replica) const {
  const std::lock_guard lock(mutex_);
  return decoding_.contains(replica) ? decoding_.at(replica) : decode_figures{};
}

rate_monitor::load_progress rate_monitor::progress() const {
  const std::lock_guard lock(mutex_);
  return progress_;
}

}  // namespace strata::detail::serve
