#pragma once

// Helpers for tests that submit jobs to the scheduler and step it themselves.

#include <doctest/doctest.h>

#include "engine/goldens.hpp"
#include "strata/runtime/schedule/scheduler.hpp"

namespace strata::test {

/// A listener that records everything that a job reports.
struct client final : detail::job_listener {
  void on_start(const detail::reuse_report& report) override { reuse = report; }
  void on_progress(int tokens) override { progress = tokens; }
  bool on_token(const detail::scored_token& chosen, std::span<const detail::scored_token> /*best*/) override {
    said.emplace_back(chosen.token, chosen.log_probability);
    return true;
  }
  void on_finish(const generation& finished) override { result = finished; }
  void on_failure(const std::exception_ptr& problem) override {
    CHECK_NOTHROW(std::rethrow_exception(problem));
  }

  token_list text_after(token_list prompt) const {
    for (const auto& [token, probability] : said) prompt.push_back(token);
    return prompt;
  }

  detail::reuse_report reuse;
  int progress = 0;
  /// Each generated token with its log-probability, which reveals even a one-bit change.
  std::vector<std::pair<token_id, float>> said;
  std::optional<generation> result;

  std::shared_ptr<std::atomic<bool>> cancelled = std::make_shared<std::atomic<bool>>(false);
};

inline std::shared_ptr<client> send(any_engine& engine, generation_request request) {
  auto listener = std::make_shared<client>();
  engine.detail_scheduler().add(std::make_unique<detail::task>(detail::job{.request = std::move(request),
                                                                           .listener = listener,
                                                                           .log_probabilities = 0,
                                                                           .cancelled = listener->cancelled},
                                                               engine.detail_runner().model()));
  return listener;
}

inline void finish_all(any_engine& engine) {
  while (engine.detail_scheduler().busy()) engine.detail_scheduler().step();
}

inline std::shared_ptr<client> ask(any_engine& engine, generation_request request) {
  std::shared_ptr<client> listener = send(engine, std::move(request));
  finish_all(engine);
  return listener;
}

/// Returns `count` of a golden's tokens from index `first`, wrapping around at the end.
inline token_list tokens_from(const golden& model, int first, int count) {
  token_list tokens;
  for (int at = first; at < first + count; ++at) tokens.push_back(model.tokens[at % model.tokens.size()]);
  return tokens;
}

}  // namespace strata::test
