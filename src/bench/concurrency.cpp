#include "strata/bench/concurrency.hpp"

#include <algorithm>

#include "strata/bench/timing.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/option_name.hpp"
#include "strata/runtime/schedule/scheduler.hpp"

namespace strata::detail::bench {
namespace {

/// Records when each of a job's tokens arrives.
class timed_client final : public job_listener {
 public:
  explicit timed_client(const stopwatch& clock) : clock_(clock) {}

  bool on_token(const scored_token& /*chosen*/, std::span<const scored_token> /*best*/) override {
    tokens_at.push_back(clock_.seconds());
    return true;
  }
  void on_finish(const generation& finished) override { result = finished; }
  void on_failure(const std::exception_ptr& thrown) override { problem = thrown; }

  std::vector<double> tokens_at;
  generation result;
  std::exception_ptr problem;

 private:
  const stopwatch& clock_;
};

}  // namespace

concurrency_summary run_concurrently(any_engine& engine, std::span<const bench_prompt> prompts,
                                     int new_tokens) {
  scheduler& jobs = engine.detail_scheduler();
  const stopwatch clock;
  std::vector<std::shared_ptr<timed_client>> clients;
  for (const bench_prompt& prompt : prompts) {
    job work{.request = {.prompt = prompt.tokens, .max_new_tokens = new_tokens},
             .listener = clients.emplace_back(std::make_shared<timed_client>(clock)),
             .keeps = false};
    jobs.add(std::make_unique<task>(std::move(work), jobs.runner().model()));
  }
  while (jobs.busy()) jobs.step();

  concurrency_summary summary;
  // All clients are decoding from the latest first token (`start`) to the earliest last token (`end`).
  double start = 0;
  double end = clock.seconds();
  generation_timings sum;
  for (std::size_t index = 0; index < clients.size(); ++index) {
    const timed_client& client = *clients[index];
    if (client.problem) std::rethrow_exception(client.problem);
    start = std::max(start, client.tokens_at.front());
    end = std::min(end, client.tokens_at.back());
    sum.windows += client.result.timings.windows;
    sum.decoded_tokens += client.result.timings.decoded_tokens;
    if (const auto correct = prompts[index].check_reply(client.result.tokens))
      summary.correct = *correct && summary.correct.value_or(true);
  }
  if (end <= start)
    fail<usage_error>("the {} clients never decoded all at once; raise {} or {}", clients.size(),
                      option_name("batch"), option_name("new_tokens"));
  double tokens = 0;
  for (const auto& client : clients)
    tokens += static_cast<double>(
        std::ranges::count_if(client->tokens_at, [&](double at) { return at > start && at <= end; }));
  summary.first_token_seconds = start;
  summary.decode_per_second = tokens / (end - start);
  summary.tokens_per_window = ratio(sum.decoded_tokens, sum.windows);
  return summary;
}

}  // namespace strata::detail::bench
