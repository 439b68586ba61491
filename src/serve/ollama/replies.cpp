#include "ollama/replies.hpp"

#include <fmt/chrono.h>

#include <algorithm>
#include <utility>

#include "ollama/routes.hpp"
#include "openai/log_probabilities.hpp"

namespace strata::detail::serve::ollama {
namespace {

std::string json_line(const json& object) { return text_of(object) + '\n'; }

/// An object of a response that is not yet done.
json object_with(reply_form form, const std::string& model, const std::string& text = {},
                 const std::string& thinking = {}) {
  json object{{"model", model}, {"created_at", timestamp(unix_time())}};
  if (form == reply_form::chat) {
    object["message"] = {{"role", "assistant"}, {"content", text}};
  } else {
    object["response"] = text;
  }
  if (!thinking.empty()) (form == reply_form::chat ? object["message"] : object)["thinking"] = thinking;
  object["done"] = false;
  return object;
}

class line_codec final : public reply_codec {
 public:
  line_codec(reply_form form, const request_body& body, const tokenizer& vocabulary,
             std::vector<token_id> prompt)
      : form_(form),
        model_(body.model()),
        since_arrival_(body.since_arrival),
        vocabulary_(vocabulary),
        prompt_(std::move(prompt)) {}

  std::string stream_type() const override { return "application/x-ndjson"; }
  bool streams_arguments(const reply_part& /*call*/) const override { return false; }
  http_response refusal(const http_error& problem) const override { return error_response(problem); }

  http_response whole(std::span<const reply> replies) override {
    const reply& done = replies.front();
    json object =
        next_object(done, done.joined(reply_part::kind::text), done.joined(reply_part::kind::thinking));
    for (const reply_part& part : done.parts)
      if (part.what == reply_part::kind::call) add_call(object, part);
    return json_response(finished(std::move(object), done));
  }

  std::string opening(std::span<const reply> /*replies*/) override { return {}; }
  std::string keep_alive() override { return json_line(object_with(form_, model_)); }
  std::string part_begun(const reply& /*so_far*/) override { return {}; }

  std::string part_grew(const reply& so_far, const std::string& more) override {
    const reply_part::kind what = so_far.parts.back().what;
    if (what == reply_part::kind::call) return {};
    return json_line(what == reply_part::kind::text ? next_object(so_far, more)
                                                    : next_object(so_far, "", more));
  }

  std::string part_ended(const reply& so_far) override {
    if (so_far.parts.back().what != reply_part::kind::call) return {};
    json object = next_object(so_far);
    add_call(object, so_far.parts.back());
    return json_line(object);
  }

  std::string closing(std::span<const reply> replies) override {
    return json_line(finished(next_object(replies.front()), replies.front()));
  }

  std::string failure(const http_error& problem) override { return error_response(problem).body + '\n'; }

 private:
  /// An object with this text, and with the log probabilities that have not been sent yet.
  json next_object(const reply& so_far, const std::string& text = {}, const std::string& thinking = {}) {
    json object = object_with(form_, model_, text, thinking);
    if (const std::size_t sent = std::exchange(scores_sent_, so_far.scores.size()); sent < scores_sent_)
      object["logprobs"] = scored_entries(std::span(so_far.scores).subspan(sent), vocabulary_, lists);
    return object;
  }

  void add_call(json& object, const reply_part& part) {
    json call{{"id", part.id}};
    call["function"] = {{"index", calls_sent_++}, {"name", part.name}, {"arguments", arguments_of(part)}};
    object["message"]["tool_calls"].push_back(std::move(call));
  }

  json finished(json object, const reply& done) {
    object["done"] = true;
    object["done_reason"] = done.why == ending::length ? "length" : "stop";
    if (!prompt_.empty()) {
      const auto all = std::make_shared<std::vector<token_id>>(std::move(prompt_));
      all->insert(all->end(), done.generated.begin(), done.generated.end());
      object["context"] = lists.add(all->size(), [all](std::size_t index) -> json { return (*all)[index]; });
    }
    const generation_timings& took = done.timings;
    const double total = since_arrival_.seconds();
    object["total_duration"] = nanoseconds_in(total);
    object["load_duration"] = nanoseconds_in(total - took.prompt_seconds - took.decode_seconds);
    object["prompt_eval_count"] = done.reuse.prompt_tokens;
    object["prompt_eval_cached_count"] = done.reuse.reused;
    object["prompt_eval_duration"] = nanoseconds_in(took.prompt_seconds);
    object["eval_count"] = done.tokens;
    object["eval_duration"] = nanoseconds_in(took.decode_seconds);
    return object;
  }

  reply_form form_;
  std::string model_;
  stopwatch since_arrival_;
  const tokenizer& vocabulary_;
  std::vector<token_id> prompt_;
  std::size_t scores_sent_ = 0;
  int calls_sent_ = 0;
};

}  // namespace

std::unique_ptr<reply_codec> make_codec(reply_form form, const request_body& body,
                                        const tokenizer& vocabulary, std::vector<token_id> prompt) {
  return std::make_unique<line_codec>(form, body, vocabulary, std::move(prompt));
}

http_response empty_reply(reply_form form, const std::string& model, std::string_view reason) {
  json object = object_with(form, model);
  object["done"] = true;
  object["done_reason"] = reason;
  // A client that asked for a stream waits for the end of the line.
  return {.body = json_line(object)};
}

http_response error_response(const http_error& problem) {
  return json_response({{"error", problem.what()}}, problem.status());
}

std::string timestamp(std::time_t when) { return fmt::format("{:%Y-%m-%dT%H:%M:%S}Z", fmt::gmtime(when)); }

std::int64_t nanoseconds_in(double seconds) {
  return std::max<std::int64_t>(1, static_cast<std::int64_t>(seconds * 1e9));
}

}  // namespace strata::detail::serve::ollama
