#include "company.hpp"

#include <algorithm>

#include "strata/core/fail.hpp"
#include "strata/runtime/schedule/scheduler.hpp"

namespace strata::app {
namespace {

class timed_client final : public detail::job_listener {
 public:
  explicit timed_client(const detail::stopwatch& clock) : clock_(clock) {}

  bool on_token(const detail::scored_token& /*chosen*/,
                std::span<const detail::scored_token> /*best*/) override {
    tokens_at.push_back(clock_.seconds());
    return true;
  }
  void on_finish(const generation& finished) override { result = finished; }
  void on_failure(const std::exception_ptr& thrown) override { problem = thrown; }

  std::vector<double> tokens_at;
  generation result;
  std::exception_ptr problem;

 private:
  const detail::stopwatch& clock_;
};

}  // namespace

json run_concurrently(any_engine& engine, const std::vector<bench_prompt>& prompts, int new_tokens) {
  detail::scheduler& jobs = engine.detail_scheduler();
  const detail::stopwatch clock;
  std::vector<std::shared_ptr<timed_client>> clients;
  for (const bench_prompt& prompt : prompts) {
    detail::job work{.request = {.prompt = prompt.tokens, .max_new_tokens = new_tokens},
                     .listener = clients.emplace_back(std::make_shared<timed_client>(clock)),
                     .keeps = false};
    jobs.add(std::make_unique<detail::task>(std::move(work), jobs.runner().model()));
  }
  while (jobs.busy()) jobs.step();

  json summary{{"workload", fmt::format("{} clients", clients.size())}, {"right", nullptr}};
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
    if (const auto right = prompts[index].check_reply(client.result.tokens))
      summary["right"] = *right && summary["right"] != false;
  }
  if (end <= start)
    detail::fail<usage_error>("the {} clients never decoded all at once; raise --batch or --new-tokens",
                              clients.size());
  double tokens = 0;
  for (const auto& client : clients)
    tokens += static_cast<double>(
        std::ranges::count_if(client->tokens_at, [&](double at) { return at > start && at <= end; }));
  summary["first_token_seconds"] = start;
  summary["decode_per_second"] = tokens / (end - start);
  summary["tokens_per_window"] = per_second(sum.decoded_tokens, sum.windows);
  return summary;
}

std::string describe_concurrency(const json& summary) {
  const json& right = summary["right"];
  return fmt::format(
      "{}: {:.1f} tokens/s in all, {:.2f} a window each; the last first token after {:.2f} s{}\n",
      summary["workload"].get<std::string>(), summary["decode_per_second"].get<double>(),
      summary["tokens_per_window"].get<double>(), summary["first_token_seconds"].get<double>(),
      right.is_null() ? ""
      : right == true ? "; right"
                      : "; WRONG");
}

}  // namespace strata::app
