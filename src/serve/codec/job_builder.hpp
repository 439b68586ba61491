#pragma once

#include <mutex>

#include "codec/parsed_request.hpp"
#include "codec/reply_codec.hpp"
#include "strata/kv/prefix_cache.hpp"
#include "strata/serve/request_defaults.hpp"
#include "strata/text/fill_in.hpp"
#include "strata/text/reply_constraint.hpp"

namespace strata::detail::serve {

/// The most replies that one request may ask for.
inline constexpr int most_choices = 16;

/// Throws the 400 for an input of more than `most` tokens, with the code `context_length_exceeded`.
[[noreturn]] void refuse_length(std::int64_t tokens, std::int64_t most, std::string_view cure = {});

/// Turns parsed requests into jobs for the engine, in the same way for every API: it renders the prompt, and
/// sets up the sampling and the grammar constraint. Each `body` is the request's JSON, from which it reads
/// the fields that all APIs accept. Any thread may call it.
class job_builder {
 public:
  job_builder(served_model& model, request_defaults defaults, const prefix_cache_options& conversations);

  const model_card& card() const { return model_.card(); }

  request_defaults defaults() const;
  void set_defaults(const request_defaults& defaults);

  /// The prompt's length in tokens, even if it exceeds the context. A length far beyond any context is
  /// estimated.
  int count_tokens(parsed_request asked, const field& body) const;

  /// Throws as `plan_chat` does if the text is far too long for a prompt, without tokenizing all of it.
  void refuse_huge(std::string_view text) const;
  /// Tokenizes as `chat::raw_prompt` does, after `refuse_huge`.
  std::vector<token_id> raw_prompt(std::string_view text) const;

  /// Builds a fill-in-the-middle prompt for `plan_completions`. Throws as `raw_prompt` does, and also if the
  /// model has no fill-in tokens.
  std::vector<token_id> fill_in_prompt(const fill_in_request& request) const;
  /// The prompt that `plan_chat` would make. Throws as `raw_prompt` does.
  std::vector<token_id> chat_prompt(parsed_request asked, const field& body) const;

  /// A picture of one of this owner's earlier prompts that `is_wanted`, or null if none is cached.
  std::shared_ptr<const image> cached_picture(const picture_test& is_wanted,
                                              const conversation_owner& owner) const;

  /// Prepares `choices` replies to a conversation. This and `plan_completions` throw `http_error` with the
  /// code "context_length_exceeded" if a prompt does not fit in the context.
  reply_plan plan_chat(parsed_request asked, const field& body, int choices = 1) const;
  /// Prepares `choices` replies to each raw prompt. They also end at the model's fill-in end tokens.
  reply_plan plan_completions(const std::vector<std::vector<token_id>>& prompts, const parsed_request& asked,
                              const field& body, int choices) const;

  /// Submits the plan's jobs, and answers the request through `codec`. See `respond_with_replies`.
  void run(reply_plan plan, std::unique_ptr<reply_codec> codec, const http_request& request,
           const std::shared_ptr<responder>& out) const;

  /// The same for a caller that takes the replies themselves, without HTTP.
  void run(reply_plan plan, const std::shared_ptr<reply_sink>& sink) const {
    submit_replies(model_, std::move(plan), sink);
  }

  /// Deletes the conversations with this label from the prefix cache, its disk tier and the reply cache.
  /// Returns false if there were none.
  bool erase(std::uint64_t label) const;

 private:
  /// Completes `asked` for this model, and returns its settings.
  request_defaults prepare_chat(parsed_request& asked, const field& body) const;
  chat::prompt build_prompt(chat::conversation talk, const conversation_owner& owner) const;
  /// Estimates the prompt's length in tokens if an excerpt shows that it exceeds `limit`, or if its
  /// pictures alone fill the context. Otherwise returns nothing.
  std::optional<int> length_beyond(int limit, const parsed_request& asked) const;
  /// The grammar constraint for a reply. If the reply continues an answer, it has accepted that answer so
  /// far.
  std::shared_ptr<token_constraint> constraint_for(const reply_rules& rules) const;
  void add_replies(reply_plan& plan, chat::prompt prompt, const parsed_request& asked, const field& body,
                   const request_defaults& settings, int choices) const;

  served_model& model_;
  std::shared_ptr<chat::prompt_builder> prompts_;  ///< Null if the model has no chat template.
  std::shared_ptr<disk_tier> disk_;                ///< The prefix cache's disk tier, or null.
  constraint_factory constraints_;
  mutable std::mutex mutex_;
  request_defaults defaults_;
};

}  // namespace strata::detail::serve
