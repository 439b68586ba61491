#pragma once

#include <mutex>

#include "codec/parsed_request.hpp"
#include "codec/reply_codec.hpp"
#include "strata/kv/prefix_cache.hpp"
#include "strata/serve/request_defaults.hpp"
#include "strata/text/reply_constraint.hpp"

namespace strata::detail::serve {

/// The most replies that one request may ask for.
inline constexpr int most_choices = 16;

/// Makes jobs of requests, in the ways that all APIs share. `body` is a request's, for the fields that all
/// APIs take. Any thread may call it.
class job_builder {
 public:
  job_builder(served_model& model, request_defaults defaults, const prefix_cache_options& conversations);

  const model_card& card() const { return model_.card(); }

  request_defaults defaults() const;
  void set_defaults(const request_defaults& defaults);

  /// The length of the prompt, even if it does not fit. One far beyond any context is estimated.
  int count_tokens(parsed_request asked, const field& body) const;

  /// As `chat::raw_prompt`. Throws as `plan_chat` does for a text that is far too long.
  std::vector<token_id> raw_prompt(std::string_view text) const;

  /// Both throw `http_error` with the code "context_length_exceeded" if a prompt does not fit.
  reply_plan plan_chat(parsed_request asked, const field& body, int choices = 1) const;
  /// `choices` for each prompt.
  reply_plan plan_completions(const std::vector<std::vector<token_id>>& prompts, const parsed_request& asked,
                              const field& body, int choices) const;

  /// Submits the plan's jobs, and answers the request through `codec`. See `respond_with_replies`.
  void run(reply_plan plan, std::unique_ptr<reply_codec> codec, const http_request& request,
           const std::shared_ptr<responder>& out) const;

  /// The same for a caller that takes the replies themselves, without HTTP.
  void run(reply_plan plan, const std::shared_ptr<reply_sink>& sink) const {
    submit_replies(model_, std::move(plan), sink);
  }

  /// Deletes all that is kept of the conversations with this label. False if there is nothing.
  bool erase(std::uint64_t label) const;

 private:
  request_defaults settings_for(const parsed_request& asked, const field& body) const;
  chat::prompt build_prompt(chat::conversation talk, const conversation_owner& owner) const;
  /// About how many tokens the prompt has, if an excerpt shows that they are more than `limit`.
  std::optional<int> length_beyond(int limit, const parsed_request& asked) const;
  void add_replies(reply_plan& plan, chat::prompt prompt, const parsed_request& asked, const field& body,
                   const request_defaults& settings, int choices) const;

  served_model& model_;
  std::shared_ptr<chat::prompt_builder> prompts_;  ///< Null if the model has no template.
  std::shared_ptr<disk_tier> disk_;                ///< May be null.
  constraint_factory constraints_;
  mutable std::mutex mutex_;
  request_defaults defaults_;
};

}  // namespace strata::detail::serve
