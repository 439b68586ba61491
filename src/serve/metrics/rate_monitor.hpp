#pragma once

#include "pool/model_pool.hpp"

namespace strata::detail::serve {

/// Rates per second, averaged over the last few seconds.
struct live_rates {
  double new_tokens = 0, prompt_tokens = 0, pcie_bytes = 0, cpu_bytes = 0, drive_bytes = 0;
  double cpu_share = 0;  ///< This process's CPU use, as a fraction of all the machine's logical CPUs.
};

/// An engine's totals over its most recent few seconds of decoding, however long ago they were.
struct decode_figures {
  pick_counts selections;
  double windows = 0, tokens = 0, drafted = 0, accepted = 0, seconds = 0, draft_seconds = 0;
};

/// Samples the server's counters, and turns them into rates for /status and the web app. Any thread may call
/// it.
class rate_monitor {
 public:
  struct load_progress {
    std::string task;
    std::uint64_t done = 0, total = 0;
  };

  /// Call it several times a second.
  void sample(const pool_report& pool, const request_log& log);
  void note_progress(load_progress progress);

  double uptime() const { return age_.seconds(); }
  live_rates rates() const;
  decode_figures decoding(int replica) const;
  load_progress progress() const;

 private:
  struct snapshot {
    double time = 0, cpu_seconds = 0;
    std::uint64_t prefilled_tokens = 0, generated_tokens = 0;
    std::map<int, work_totals> engines;
  };

  stopwatch age_;
  mutable std::mutex mutex_;
  std::deque<snapshot> history_;
  live_rates rates_;
  std::map<int, decode_figures> decoding_;
  load_progress progress_;
};

}  // namespace strata::detail::serve
