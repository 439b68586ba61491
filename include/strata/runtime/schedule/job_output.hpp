#pragma once

#include "strata/runtime/sampling/sampler.hpp"
#include "strata/runtime/schedule/job.hpp"
#include "strata/runtime/stage/stage.hpp"

namespace strata::detail {

/// Throws `usage_error` unless there are some `tokens`, all in the vocabulary, and they fit the context.
void check_text(const model_description& model, std::span<const token_id> tokens);
/// The same, with room for a reply of one token.
void check_prompt(const model_description& model, std::span<const token_id> tokens);

/// A job's text so far, and the rules by which it grows and ends.
class job_output {
 public:
  /// Throws `usage_error` if the job makes no sense for the model.
  job_output(job work, const model_description& model);

  const job& work() const { return work_; }
  std::span<const token_id> text() const { return text_; }
  std::span<const token_id> new_tokens() const { return text().subspan(work_.request.prompt.size()); }
  /// How many more tokens it may take.
  int tokens_left() const { return tokens_left_; }
  bool ended() const { return ended_; }

  /// Chooses the next token from one of the results, unless there is no room for any.
  void extend(stage_logits& results, int row);

  /// Ends it if its client has asked for that.
  void check_cancelled();
  /// Ends it with the exception being handled.
  void fail_with_current_exception();
  /// Calls the listener, and fails if that throws.
  void notify(const std::function<void(job_listener&)>& call);

  bool failed() const { return problem_ != nullptr; }
  /// Tells the listener how it ended.
  void report(generation result) const;

 private:
  token_id choose(stage_logits& results, int row);
  bool emit(token_id token, stage_logits& results, int row) const;
  void end(finish_reason why);

  job work_;
  sampler sampler_;
  std::vector<token_id> text_;
  int tokens_left_;
  bool ended_ = false;
  finish_reason finish_ = finish_reason::length;
  std::exception_ptr problem_;
};

}  // namespace strata::detail
