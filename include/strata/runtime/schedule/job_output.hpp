#pragma once

// Validates a job, samples its tokens and decides when it ends.

#include "strata/runtime/prefill/pooler.hpp"
#include "strata/runtime/sampling/sampler.hpp"
#include "strata/runtime/schedule/job.hpp"

namespace strata::detail {

/// The message for a prompt of `tokens` where `most` fit. The default `cure` is to raise the context's
/// length.
std::string describe_context_overflow(std::int64_t tokens, std::int64_t most, std::string_view cure = {});

/// Throws `usage_error` if the model has no output head, and so no logits.
void check_has_head(const model_description& model);
/// Throws `usage_error` unless `tokens` is not empty, has only ids in the vocabulary, and fits the context.
void check_text(const model_description& model, std::span<const token_id> tokens);
/// Like `check_text`, but also requires room for a reply of one token.
void check_prompt(const model_description& model, std::span<const token_id> tokens);

/// A job's prompt and the tokens generated so far. It samples new tokens, applies the stop conditions and
/// calls the listener.
class job_output {
 public:
  /// Throws `usage_error` if the job is invalid for the model.
  job_output(job work, const model_description& model);

  const job& work() const { return work_; }
  std::span<const token_id> text() const { return text_; }
  /// The tokens to prefill: the request's prompt, or in an embedding job, its current text. Here its pictures
  /// are picture keys, whereas `text` has their pad tokens.
  std::span<const token_id> prompt() const {
    return keyed_prompt_.empty() ? text().first(prompt_length_) : keyed_prompt_;
  }
  /// The tokens of an embedding job's earlier texts.
  int embedded_tokens() const { return embedded_tokens_; }
  std::span<const token_id> new_tokens() const { return text().subspan(prompt_length_); }
  /// Returns how many more tokens the job may generate.
  int tokens_left() const { return tokens_left_; }
  bool ended() const { return ended_; }

  /// Returns what the job needs of its prefill, which must not outlive this. `results` are the last stage's.
  prefill_outputs wanted_outputs(stage_logits& results);

  /// Samples the next token from row `row` of `results`, and reports it to the listener. Ends the job at a
  /// stop token or at its length limit.
  void extend(stage_logits& results, int row);

  /// After an embedding job's prefill, reports the text's vector. Then goes on to the next text, or ends.
  void finish_text();

  /// Ends the job as if it had reached its length limit.
  void cut_short() { end(finish_reason::length); }
  /// Ends the job if it has been cancelled.
  void check_cancelled();
  /// Fails the job with the exception that is being handled.
  void fail_with_current_exception();
  /// Calls `call` with the listener. If that throws, the job fails.
  void notify(const std::function<void(job_listener&)>& call);

  bool failed() const { return problem_ != nullptr; }
  /// Makes the listener's final call: `on_finish` or `on_failure`.
  void report(generation result) const;

 private:
  void prepare_embedding(const text_embedding& wanted, const model_description& model);
  void begin_text(int length);
  int score(const prompt_scoring& scoring, const finished_rows& rows, stage_logits& results);
  /// `fetched` is the whole row of logits once it has been copied from the device, and empty until then.
  token_id choose(stage_logits& results, int row, std::span<const float>& fetched);
  bool emit(token_id token, stage_logits& results, int row, std::span<const float> fetched) const;
  void end(finish_reason why);

  job work_;
  sampler sampler_;
  std::vector<token_id> text_;
  std::vector<token_id> keyed_prompt_;  ///< Empty if the prompt has no picture.
  std::size_t prompt_length_ = 0;
  int tokens_left_ = 0;
  std::optional<pooler> pooler_;
  std::size_t embedded_texts_ = 0;
  int embedded_tokens_ = 0;
  bool ended_ = false;
  finish_reason finish_ = finish_reason::length;
  std::exception_ptr problem_;
};

}  // namespace strata::detail
