#pragma once

// What Chat Completions and Completions share, including llama.cpp's timings and prefill progress.

#include <fmt/core.h>

#include <array>
#include <nlohmann/json.hpp>

#include "codec/job_builder.hpp"

namespace strata::detail::serve {

/// Parses the fields that both endpoints take: the stop strings and the response format.
parsed_request parse_completion_fields(const http_request& request, const field& body);
/// The request's `n`: how many replies it wants for each prompt.
int choices_in(const field& body);
/// Whether the request itself sets `max_tokens` to 0, under any spelling.
bool asks_for_no_tokens(const field& body);

std::string_view finish_reason_of(ending why);
/// llama.cpp's "timings" object, for a reply of `tokens` tokens.
json timings_of(const generation_timings& took, int tokens);
/// llama.cpp's "prompt_progress" object, from the arguments of `reply_codec::progress`.
json progress_of(const reply& waiting, int tokens, double seconds);

/// The base of both endpoints' codecs. It encodes the envelope, the list of choices in it, and the usage.
class choices_codec : public reply_codec {
 public:
  struct names {
    std::string_view id_prefix, whole, chunk;
  };

  choices_codec(const names& called, const model_card& model, const field& body, int choices)
      : choices_(choices),
        names_(called),
        model_(model),
        id_(new_id(called.id_prefix)),
        sends_usage_(body["stream_options"]["include_usage"].flag().value_or(false)),
        sends_progress_(body["return_progress"].flag().value_or(false)) {}

  http_response whole(std::span<const reply> replies) override {
    json body = envelope(names_.whole);
    for (const reply& done : replies) {
      body["choices"].push_back(choice_of(done, whole_content(done)));
      body["choices"].back()["finish_reason"] = finish_reason_of(done.why);
    }
    add_totals(body, replies);
    return json_response(body);
  }

  std::string keep_alive() override { return event_of(empty_chunk(0)); }

  std::string progress(const reply& waiting, int tokens, double seconds) override {
    if (!sends_progress_) return {};
    json chunk = empty_chunk(waiting.index);
    chunk["prompt_progress"] = progress_of(waiting, tokens, seconds);
    return event_of(chunk);
  }

  std::string reply_ended(const reply& done) override {
    json choice = choice_of(done, no_content());
    choice["finish_reason"] = finish_reason_of(done.why);
    json chunk = chunk_with(std::move(choice));
    chunk["timings"] = timings_of(done.timings, done.tokens);
    return event_of(chunk);
  }

  std::string closing(std::span<const reply> replies) override {
    json totals = envelope(names_.chunk);
    add_totals(totals, replies);
    return (sends_usage_ ? event_of(totals) : "") + std::string(end_of_stream);
  }

  std::string failure(const http_error& problem) override {
    return fmt::format("data: {}\n\n{}", plain_error(problem).body, end_of_stream);
  }

 protected:
  /// A choice's members for the generated text: for a finished reply, and for a chunk with no text.
  virtual json whole_content(const reply& done) const = 0;
  virtual json no_content() const = 0;
  virtual json log_probabilities(int index, std::span<const token_choice> scores) = 0;

  std::string send(const reply& so_far, json content) {
    return event_of(chunk_with(choice_of(so_far, std::move(content))));
  }

  const tokenizer& vocabulary() const { return model_.vocabulary; }

  const int choices_;  ///< The number of replies to each prompt.

 private:
  static constexpr std::string_view end_of_stream = "data: [DONE]\n\n";

  json envelope(std::string_view object) const {
    return {{"id", id_},
            {"object", object},
            {"created", created_},
            {"model", model_.name},
            {"choices", json::array()}};
  }

  json chunk_with(json choice) const {
    json chunk = envelope(names_.chunk);
    chunk["choices"].push_back(std::move(choice));
    return chunk;
  }

  static json bare_choice(int index, json content) {
    content["index"] = index;
    content["logprobs"] = nullptr;
    content["finish_reason"] = nullptr;
    return content;
  }

  json empty_chunk(int index) const { return chunk_with(bare_choice(index, no_content())); }

  /// Builds a choice, with the log probabilities that have not been sent yet.
  json choice_of(const reply& so_far, json content) {
    json choice = bare_choice(so_far.index, std::move(content));
    const std::size_t sent = std::exchange(scores_sent_.at(so_far.index), so_far.scores.size());
    if (sent < so_far.scores.size())
      choice["logprobs"] = log_probabilities(so_far.index, std::span(so_far.scores).subspan(sent));
    return choice;
  }

  void add_totals(json& body, std::span<const reply> replies) const {
    int read = 0, reused = 0, written = 0, thought = 0;
    for (const reply& done : replies) {
      if (done.index % choices_ == 0) {
        read += done.reuse.prompt_tokens;
        reused += done.reuse.reused;
      }
      written += done.tokens;
      thought += done.thinking_tokens;
    }
    json& usage = body["usage"];
    usage = {{"prompt_tokens", read}, {"completion_tokens", written}, {"total_tokens", read + written}};
    usage["prompt_tokens_details"]["cached_tokens"] = reused;
    usage["completion_tokens_details"]["reasoning_tokens"] = thought;
    body["timings"] = timings_of(replies.front().timings, replies.front().tokens);
  }

  names names_;
  const model_card& model_;
  std::string id_;
  std::int64_t created_ = unix_time();
  bool sends_usage_, sends_progress_;
  std::array<std::size_t, most_choices> scores_sent_{};
};

}  // namespace strata::detail::serve
