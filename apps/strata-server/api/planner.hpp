#pragma once

#include <mutex>

#include "api/chat_request.hpp"
#include "api/defaults.hpp"
#include "api/reply_run.hpp"
#include "strata/conversations/store.hpp"
#include "strata/text/reply_guide.hpp"

namespace strata::app {

/// The most replies that one request may ask for.
inline constexpr int most_choices = 16;

/// Makes jobs of requests, in the ways that all APIs share. `body` is a request's, for the fields that all
/// APIs take. Any thread may call it.
class planner {
 public:
  planner(served_model& model, request_defaults defaults, const detail::store_options& conversations);

  const model_card& card() const { return model_.card(); }

  request_defaults defaults() const;
  void set_defaults(const request_defaults& defaults);

  /// The length of the prompt, even if it does not fit.
  int count_tokens(const chat_request& asked, const field& body) const;

  /// Both throw `http_error` with the code "context_length_exceeded" if a prompt does not fit.
  reply_plan plan_chat(chat_request asked, const field& body, int choices = 1) const;
  /// `choices` for each prompt.
  reply_plan plan_completions(const std::vector<std::vector<token_id>>& prompts, const chat_request& asked,
                              const field& body, int choices) const;

  void run(reply_plan plan, std::unique_ptr<reply_codec> codec, const http_request& request,
           const std::shared_ptr<responder>& out) const;

 private:
  request_defaults settings_for(const chat_request& asked, const field& body) const;
  chat::prompt build_prompt(chat::conversation talk, std::optional<bool> thinking, const field& body,
                            const request_defaults& settings) const;
  void add_replies(reply_plan& plan, chat::prompt prompt, const chat_request& asked, const field& body,
                   const request_defaults& settings, int choices) const;

  served_model& model_;
  std::shared_ptr<chat::prompt_builder> prompts_;  ///< Null if the model has no template.
  detail::guide_maker guides_;
  mutable std::mutex mutex_;
  request_defaults defaults_;
};

}  // namespace strata::app
