#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <ctime>
#include <deque>
#include <mutex>
#include <thread>

#include "strata/core/log.hpp"
#include "strata/serve/http/handler.hpp"
#include "strata/serve/served_model.hpp"

namespace strata::detail::serve {

enum class outcome { stop, length, cancelled, failed };

std::string_view name_of(outcome end);
std::string_view name_of(reuse_source source);

/// The outcome, token counts and timings of one job. It holds none of the conversation's text.
struct request_record {
  std::uint64_t id = 0;
  std::time_t arrival = 0;
  std::string model;
  request_label label;
  int replica = 0;
  outcome end = outcome::failed;
  std::string problem;
  reuse_report reuse;
  int new_tokens = 0;
  generation_timings timings;
  /// All are measured from the job's arrival.
  double queue_seconds = 0, first_token_seconds = 0, total_seconds = 0;
};

struct histogram {
  static constexpr std::array bounds{0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1., 2., 5., 10., 20., 60., 300.};

  void add(double seconds);

  /// For each bound, the number of samples that were no greater than it.
  std::array<std::uint64_t, bounds.size()> at_most{};
  std::uint64_t count = 0;
  double sum = 0;
};

/// Totals over all the requests that have ended.
struct request_totals {
  std::uint64_t of(outcome end) const { return ends.at(static_cast<std::size_t>(end)); }

  std::array<std::uint64_t, 4> ends{};
  std::uint64_t requests = 0, refused = 0;
  std::uint64_t prompt_tokens = 0, reused_tokens = 0, new_tokens = 0, drafted = 0, accepted = 0;
  histogram queue, first_token, per_token, whole;
};

/// Logs a line for each request, and keeps the totals and the latest records. Any thread may call it. The
/// lines are passed to `output` on a separate thread, so no call waits for a slow terminal.
class request_log {
 public:
  explicit request_log(log_callback output);
  /// Prints the lines that are still queued.
  ~request_log();

  void add(request_record record);
  void add_refusal(const http_request& request, const http_error& problem);
  void print(std::string line);

  request_totals totals() const;
  /// The latest records of requests that were sent with this API key, newest first.
  std::deque<request_record> recent(const std::string& key) const;
  /// Clears the totals, and the records of this API key.
  void reset(const std::string& key);

  /// Counted as the tokens are processed, for the live rates. They are never reset.
  std::atomic<std::uint64_t> prefilled_tokens = 0, generated_tokens = 0;
  std::atomic<std::uint64_t> last_id = 0;  ///< Jobs are numbered across all the models.
  /// Whether each line says which model it is about. Set it before the first job.
  bool names_models = false;

 private:
  void print_lines();

  log_callback output_;
  mutable std::mutex mutex_;
  request_totals totals_;
  std::map<std::string, std::deque<request_record>> recent_;  ///< By API key.
  std::vector<std::string> unprinted_;
  bool closing_ = false;
  std::condition_variable more_to_print_;
  std::jthread printer_;
};

}  // namespace strata::detail::serve
