#include "strata/generate/generator.hpp"

#include <algorithm>

#include "strata/core/fail.hpp"
#include "strata/core/stopwatch.hpp"
#include "strata/generate/sampler.hpp"

namespace strata::detail {
namespace {

/// The text so far, and the rules by which it ends.
class reply {
 public:
  reply(const generation_request& request, const token_callback& on_token, const model_description& model)
      : request_(request),
        on_token_(on_token),
        sampler_(request.sampling, model.shape.vocabulary),
        text_(request.prompt),
        left_(std::min(request.max_new_tokens, model.context - static_cast<int>(request.prompt.size()))) {}

  std::span<const token_id> text() const { return text_; }
  /// How many more tokens it may take.
  int left() const { return left_; }
  finish_reason finish() const { return finish_; }

  /// Chooses the next token from one of the runner's results.
  void extend(model_runner& runner, int row) {
    const token_id token = sampler_.needs_only_best() ? sampler_.pick(runner.best(row), text_)
                                                      : sampler_.pick(runner.logits(row), text_);
    if (std::ranges::find(request_.stop_tokens, token) != request_.stop_tokens.end())
      return end(finish_reason::stop);
    text_.push_back(token);
    --left_;
    if (on_token_ && !on_token_(token)) end(finish_reason::cancelled);
  }

 private:
  void end(finish_reason why) {
    finish_ = why;
    left_ = 0;
  }

  const generation_request& request_;
  const token_callback& on_token_;
  sampler sampler_;
  std::vector<token_id> text_;
  int left_;
  finish_reason finish_ = finish_reason::length;
};

}  // namespace

void check_prompt(const model_description& model, std::span<const token_id> tokens, int more) {
  if (tokens.empty()) fail<usage_error>("the prompt is empty; give at least one token");
  for (const token_id token : tokens)
    if (token < 0 || token >= model.shape.vocabulary)
      fail<usage_error>("token {} is not in the vocabulary; give ids from 0 to {}", token,
                        model.shape.vocabulary - 1);
  if (tokens.size() + more > static_cast<std::size_t>(model.context))
    fail<usage_error>(
        "request exceeds the context window: {} prompt tokens{} do not fit in {}; shorten it or raise "
        "--max-context",
        tokens.size(), more > 0 ? " and a reply" : "", model.context);
}

int generator::read_prompt(std::span<const token_id> prompt) {
  // The last token is always read, for its logits.
  const auto shared =
      std::ranges::mismatch(prompt.first(prompt.size() - 1), runner_->history()).in1 - prompt.begin();
  runner_->rewind(static_cast<int>(shared));
  const std::size_t kept = runner_->history().size();
  runner_->read(prompt.subspan(kept), {});
  return static_cast<int>(kept);
}

generation generator::generate(const generation_request& request, const token_callback& on_token) {
  check_prompt(runner_->model(), request.prompt, 1);
  if (request.max_new_tokens < 0)
    fail<usage_error>("a reply cannot have {} tokens; give 0 or more", request.max_new_tokens);
  reply written(request, on_token, runner_->model());
  runner_->counters() = {};
  generation result;
  generation_timings& timings = result.timings;

  stopwatch phase;
  timings.reused_tokens = read_prompt(request.prompt);
  timings.prompt_tokens = static_cast<int>(request.prompt.size()) - timings.reused_tokens;
  if (written.left() > 0) written.extend(*runner_, 0);
  timings.prompt_seconds = phase.seconds();

  phase.restart();
  while (written.left() > 0) {
    const stopwatch step;
    const auto window =
        drafter_.propose(written.text(), std::min(runner_->plan().window_rows, written.left()));
    const auto rows = static_cast<int>(window.size());
    timings.draft_seconds += step.seconds();
    runner_->verify(window);
    const double seconds = step.seconds();

    int kept = 0;
    do {
      written.extend(*runner_, kept++);
    } while (kept < rows && written.left() > 0 && written.text().back() == window[kept]);
    runner_->commit(kept);
    if (written.left() > 0) drafter_.observe(kept, seconds);
    timings.windows += 1;
    timings.decoded_tokens += kept;
    timings.drafted += rows - 1;
    timings.accepted += kept - 1;
  }
  timings.decode_seconds = phase.seconds();

  const auto tokens = written.text().subspan(request.prompt.size());
  result.tokens.assign(tokens.begin(), tokens.end());
  result.finish = written.finish();
  result.counters = runner_->counters();
  return result;
}

}  // namespace strata::detail
