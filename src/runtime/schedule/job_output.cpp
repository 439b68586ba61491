#include "strata/runtime/schedule/job_output.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "strata/core/fail.hpp"

namespace strata::detail {
namespace {

constexpr int most_log_probabilities = 20;

void check_tokens(const model_description& model, std::span<const token_id> tokens, bool with_reply) {
  if (tokens.empty()) fail<usage_error>("the prompt is empty; give at least one token");
  for (const token_id token : tokens)
    if (token < 0 || token >= model.shape.vocabulary)
      fail<usage_error>("token {} is not in the vocabulary; give ids from 0 to {}", token,
                        model.shape.vocabulary - 1);
  const int most = model.context - (with_reply ? 1 : 0);
  if (std::ssize(tokens) > most) throw usage_error(describe_context_overflow(std::ssize(tokens), most));
}

/// Checks how many of the most likely tokens a job asks for, and returns how many it can have.
int checked_best(int best, const model_description& model) {
  if (best < 0 || best > most_log_probabilities)
    fail<usage_error>("{} best tokens cannot be reported; ask for 0 to {}", best, most_log_probabilities);
  return std::min(best, model.shape.vocabulary);
}

std::vector<scored_token> most_likely(const best_logits& ranked, int count) {
  std::vector<scored_token> best;
  for (const candidate& each : std::span(ranked.best, count))
    best.push_back({each.token, each.logit - ranked.log_sum});
  return best;
}

}  // namespace

std::string describe_context_overflow(std::int64_t tokens, std::int64_t most, std::string_view cure) {
  // Keep this wording: Claude Code, Codex and OpenCode match on it to decide when to compact a conversation.
  return fmt::format(
      "request exceeds the context window: prompt is too long: {} tokens > {} maximum; shorten it, or {}",
      tokens, most, cure.empty() ? "raise " + option_name("max_context") : std::string(cure));
}

void check_has_head(const model_description& model) {
  if (only_embeds(model))
    fail<usage_error>("this model is for {}, and cannot generate text; use a chat model",
                      pooling_of(model) == pooling_type::rank ? "reranking" : "embeddings");
}

void check_text(const model_description& model, std::span<const token_id> tokens) {
  check_tokens(model, tokens, false);
}

void check_prompt(const model_description& model, std::span<const token_id> tokens) {
  check_tokens(model, tokens, true);
}

job_output::job_output(job work, const model_description& model)
    : work_(std::move(work)),
      sampler_(work_.request.sampling, model.shape.vocabulary, work_.request.prompt.size()) {
  if (work_.embedding) {
    prepare_embedding(*work_.embedding, model);
    return;
  }
  check_has_head(model);
  text_ = work_.request.prompt;
  prompt_length_ = text_.size();
  tokens_left_ = std::min(work_.request.max_new_tokens, model.context - static_cast<int>(text_.size()));
  check_tokens(model, text_, !work_.scoring || work_.request.max_new_tokens != 0);
  if (!work_.request.images.empty()) keyed_prompt_ = with_picture_keys(model, text_, work_.request.images);
  if (tokens_left_ < 0) fail<usage_error>("a reply cannot have {} tokens; give 0 or more", tokens_left_);
  if (work_.log_probabilities) work_.log_probabilities = checked_best(*work_.log_probabilities, model);
  if (work_.scoring) work_.scoring->best = checked_best(work_.scoring->best, model);
}

void job_output::prepare_embedding(const text_embedding& wanted, const model_description& model) {
  if (!work_.request.images.empty()) fail<usage_error>("pictures cannot be embedded; give only text");
  pooler_.emplace(model);
  work_.keeps = false;
  const std::span<const token_id> all = work_.request.prompt;
  if (wanted.lengths.empty() || std::ranges::min(wanted.lengths) < 0 ||
      std::reduce(wanted.lengths.begin(), wanted.lengths.end(), std::int64_t{0}) != std::ssize(all))
    fail<usage_error>("the texts' lengths do not divide the prompt; give one for each text");
  for (std::size_t first = 0; const int length : wanted.lengths)
    check_text(model, all.subspan(std::exchange(first, first + length), length));
  begin_text(wanted.lengths.front());
}

void job_output::begin_text(int length) {
  const auto first = work_.request.prompt.begin() + embedded_tokens_;
  text_.assign(first, first + length);
  prompt_length_ = text_.size();
}

void job_output::finish_text() {
  if (ended_ || !work_.embedding || !pooler_) return;
  const text_embedding& wanted = *work_.embedding;
  notify([&wanted, &pooled = *pooler_](job_listener& /*listener*/) { wanted.on_vector(pooled.take()); });
  if (++embedded_texts_ == wanted.lengths.size()) return end(finish_reason::stop);
  embedded_tokens_ += static_cast<int>(prompt_length_);
  begin_text(wanted.lengths[embedded_texts_]);
}

prefill_outputs job_output::wanted_outputs(stage_logits& results) {
  if (pooler_)
    return {.read = [&pooled = *pooler_, length = static_cast<int>(prompt_length_)](
                        const finished_rows& rows) { return pooled.read(rows, length); },
            .last_logits = false};
  if (!work_.scoring) return {};
  return {.read = [this, &scoring = *work_.scoring,
                   &results](const finished_rows& rows) { return score(scoring, rows, results); },
          .scores = true,
          .last_logits = tokens_left_ > 0};
}

int job_output::score(const prompt_scoring& scoring, const finished_rows& rows, stage_logits& results) {
  const std::span<const token_id> later = text().subspan(rows.position + 1);
  if (later.empty()) return 1;
  const std::span<const float> logits =
      rows.prefill.score(rows.row, later.first(std::min<std::size_t>(rows.count, later.size())));
  const auto count = static_cast<int>(logits.size());
  notify([&](job_listener& /*listener*/) {
    for (int row = 0; row < count; ++row) {
      const best_logits& ranked = results.best(row);
      scoring.on_token({later[row], logits[row] - ranked.log_sum}, most_likely(ranked, scoring.best));
    }
  });
  return count;
}

token_id job_output::choose(stage_logits& results, int row, std::span<const float>& fetched) {
  token_constraint* constraint = work_.constraint.get();
  if (const std::optional<token_id> forced = constraint ? constraint->forced() : std::nullopt) return *forced;
  if (const std::optional<token_id> quick = sampler_.sample(results.best(row), text_, constraint))
    return *quick;
  fetched = results.logits(row);
  return sampler_.sample(fetched, text_, constraint, &results.best(row));
}

bool job_output::emit(token_id token, stage_logits& results, int row, std::span<const float> fetched) const {
  if (!work_.log_probabilities) return work_.listener->on_token({token}, {});
  const best_logits& ranked = results.best(row);
  const std::span listed(ranked.best, std::min(max_candidates, sampler_.vocabulary()));
  const auto found = std::ranges::find(listed, token, &candidate::token);
  if (found == listed.end() && fetched.empty()) fetched = results.logits(row);
  const float logit = found != listed.end() ? found->logit : fetched[token];
  return work_.listener->on_token({token, logit - ranked.log_sum},
                                  most_likely(ranked, *work_.log_probabilities));
}

void job_output::extend(stage_logits& results, int row) {
  if (tokens_left_ == 0) return end(finish_reason::length);
  try {
    std::span<const float> fetched;
    const token_id token = choose(results, row, fetched);
    const std::vector<token_id>& stops = work_.request.stop_tokens;
    if (std::ranges::find(stops, token) != stops.end()) return end(finish_reason::stop);
    text_.push_back(token);
    if (work_.constraint) work_.constraint->accept(token);
    if (--tokens_left_ == 0) end(finish_reason::length);
    if (!emit(token, results, row, fetched)) end(finish_reason::cancelled);
  } catch (...) {
    fail_with_current_exception();
  }
}

void job_output::check_cancelled() {
  if (!ended_ && work_.is_cancelled()) end(finish_reason::cancelled);
}

void job_output::fail_with_current_exception() {
  problem_ = std::current_exception();
  end(finish_);
}

void job_output::notify(const std::function<void(job_listener&)>& call) {
  try {
    call(*work_.listener);
  } catch (...) {
    fail_with_current_exception();
  }
}

void job_output::report(generation result) const {
  if (problem_) return work_.listener->on_failure(problem_);
  result.tokens.assign(new_tokens().begin(), new_tokens().end());
  result.finish = finish_;
  work_.listener->on_finish(result);
}

void job_output::end(finish_reason why) {
  finish_ = why;
  tokens_left_ = 0;
  ended_ = true;
}

}  // namespace strata::detail
