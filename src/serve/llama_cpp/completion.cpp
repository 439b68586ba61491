// llama.cpp's own routes for completion: /completion, /infill and /apply-template.

#include <nlohmann/json.hpp>
#include <set>

#include "codec/endpoints.hpp"
#include "codec/raw_prompts.hpp"
#include "openai/choices_codec.hpp"
#include "openai/log_probabilities.hpp"
#include "strata/core/strings.hpp"

namespace strata::detail::serve {
namespace {

constexpr std::size_t most_response_fields = 64;

json generation_settings_of(const planned_reply& planned) {
  const generation_request& request = planned.work.request;
  const sampling_options& used = request.sampling;
  return {{"n_predict", request.max_new_tokens},
          {"seed", used.seed},
          {"temperature", used.temperature},
          {"top_k", used.top_k},
          {"top_p", used.top_p},
          {"min_p", used.min_p},
          {"typical_p", used.typical_p},
          {"xtc_probability", used.xtc_probability},
          {"xtc_threshold", used.xtc_threshold},
          {"repeat_last_n", used.penalty_window},
          {"repeat_penalty", used.repetition_penalty},
          {"presence_penalty", used.presence_penalty},
          {"frequency_penalty", used.frequency_penalty},
          {"dry_multiplier", used.dry_multiplier},
          {"dry_base", used.dry_base},
          {"dry_allowed_length", used.dry_allowed_length},
          {"dry_penalty_last_n", used.dry_window},
          {"stop", planned.rules.stop_strings},
          {"n_probs", planned.work.log_probabilities.value_or(0)}};
}

class llama_codec final : public reply_codec {
 public:
  llama_codec(const model_card& model, const field& body, const reply_plan& plan)
      : model_(model),
        returns_tokens_(body["return_tokens"].flag().value_or(false)),
        sends_progress_(body["return_progress"].flag().value_or(false)) {
    const field wanted = body["response_fields"];
    for (const field& path : wanted.items()) wanted_.insert(path.text());
    if (wanted_.size() > most_response_fields)
      wanted.refuse(fmt::format("at most {} names", most_response_fields));
    for (const planned_reply& planned : plan.replies)
      states_.push_back(
          {model.vocabulary.decode(planned.work.request.prompt), generation_settings_of(planned)});
  }

  http_response whole(std::span<const reply> replies) override {
    json results = json::array();
    for (const reply& done : replies)
      results.push_back(result_of(done, done.joined(reply_part::kind::text), returns_tokens_));
    return json_response(results.size() == 1 ? results.front() : results);
  }

  std::string opening(std::span<const reply> /*replies*/) override { return {}; }
  std::string keep_alive() override {
    return event_of({{"index", 0}, {"content", ""}, {"tokens", json::array()}, {"stop", false}});
  }

  std::string progress(const reply& waiting, int tokens, double seconds) override {
    if (!sends_progress_) return {};
    json chunk = chunk_of(waiting, "", true);
    chunk["prompt_progress"] = progress_of(waiting, tokens, seconds);
    return event_of(chunk);
  }

  std::string part_begun(const reply& /*so_far*/) override { return {}; }
  std::string part_grew(const reply& so_far, const std::string& more) override {
    return event_of(chunk_of(so_far, more, true));
  }

  std::string reply_ended(const reply& done) override {
    // The tokens of a stop string bring no text, so they have not been sent yet.
    const bool has_more = states_[done.index].sent < done.generated.size();
    const std::string rest = has_more ? part_grew(done, "") : "";
    return rest + event_of(result_of(done, "", false));
  }

  std::string closing(std::span<const reply> /*replies*/) override { return {}; }
  std::string failure(const http_error& problem) override {
    return fmt::format("data: {}\n\n", plain_error(problem).body);
  }

 private:
  struct reply_state {
    std::string prompt;
    json settings;
    std::size_t sent = 0;  ///< How many of the reply's tokens have been sent.
  };

  /// Builds an event with `text`, and with the tokens and log probabilities that have not been sent yet.
  json chunk_of(const reply& so_far, const std::string& text, bool with_tokens) {
    const std::size_t sent = std::exchange(states_[so_far.index].sent, so_far.generated.size());
    const auto tokens = std::span(so_far.generated).subspan(with_tokens ? sent : so_far.generated.size());
    json chunk{{"index", so_far.index},
               {"content", text},
               {"tokens", std::vector(tokens.begin(), tokens.end())},
               {"stop", false},
               {"id_slot", -1},
               {"tokens_predicted", so_far.generated.size()},
               {"tokens_evaluated", so_far.reuse.prompt_tokens}};
    if (sent < so_far.scores.size())
      chunk["completion_probabilities"] =
          scored_entries(std::span(so_far.scores).subspan(sent), model_.vocabulary, lists, true);
    return chunk;
  }

  json result_of(const reply& done, const std::string& text, bool with_tokens) {
    json result = chunk_of(done, text, with_tokens);
    result["stop"] = true;
    result["model"] = model_.name;
    result["generation_settings"] = std::move(states_[done.index].settings);
    result["prompt"] = std::move(states_[done.index].prompt);
    result["has_new_line"] = done.joined(reply_part::kind::text).find('\n') != std::string::npos;
    result["truncated"] = false;
    result["stop_type"] = done.why == ending::length        ? "limit"
                          : done.why == ending::stop_string ? "word"
                                                            : "eos";
    result["stopping_word"] = done.stop_string;
    result["tokens_cached"] = done.reuse.prompt_tokens + std::max(done.tokens - 1, 0);
    result["timings"] = timings_of(done.timings, done.tokens);
    return wanted_.empty() ? result : only_wanted(result);
  }

  /// A name such as "timings/prompt_n" selects a nested member. Unknown names are left out.
  json only_wanted(const json& result) const {
    json kept = json::object();
    for (const std::string& name : wanted_) {
      field found(result);
      for (std::string_view path = name; found && !path.empty();)
        found = found.is_object() ? found[take_until(path, '/')] : field();
      if (found && !name.empty()) kept[name] = found.value();
    }
    return kept;
  }

  const model_card& model_;
  bool returns_tokens_, sends_progress_;
  std::set<std::string> wanted_;
  std::vector<reply_state> states_;
};

int completions_in(const field& body) {
  return static_cast<int>(body["n_cmpl"].integer(1, most_choices).value_or(choices_in(body)));
}

void run_llama_completion(const job_builder& builder, const std::vector<std::vector<token_id>>& prompts,
                          const field& body, const http_request& request, responder_ref out) {
  parsed_request asked = parse_completion_fields(request, body);
  // Clients ask for more than the limit as a matter of course, so they get as many as there are.
  if (const std::int64_t best = body["n_probs"].integer(0, 1 << 30).value_or(0); best > 0)
    asked.log_probabilities = static_cast<int>(std::min<std::int64_t>(best, most_log_probabilities));
  asked.prefills_only = asks_for_no_tokens(body);
  reply_plan plan = builder.plan_completions(prompts, asked, body, completions_in(body));
  auto codec = std::make_unique<llama_codec>(builder.card(), body, plan);
  builder.run(std::move(plan), std::move(codec), request, out);
}

}  // namespace

void post_llama_completion(const job_builder& builder, const http_request& request, responder_ref out) {
  const json parsed = request.json();
  const field body(parsed);
  run_llama_completion(builder, prompts_in(body["prompt"], most_choices / completions_in(body), builder),
                       body, request, out);
}

void post_infill(const job_builder& builder, const http_request& request, responder_ref out) {
  const json parsed = request.json();
  const field body(parsed);
  std::vector<fill_in_file> others;
  for (const field& other : body["input_extra"].items())
    others.push_back(
        {other["filename"] ? std::string_view(other["filename"].text()) : "tmp", other["text"].text()});
  // "prompt" is the part of the current line before the cursor.
  const std::string prefix = body["input_prefix"].text() + body["prompt"].text_or("");
  run_llama_completion(builder,
                       {builder.fill_in_prompt({prefix, body["input_suffix"].text(), std::move(others)})},
                       body, request, out);
}

void post_apply_template(const job_builder& builder, const http_request& request, responder_ref out) {
  const json parsed = request.json();
  const field body(parsed);
  const tokenizer& vocabulary = builder.card().vocabulary;
  const std::vector<token_id> tokens = builder.chat_prompt(parse_chat_completion(request, body), body);
  // /completion adds the BOS token again.
  const bool has_bos = !tokens.empty() && tokens.front() == vocabulary.bos();
  out->send(json_response({{"prompt", vocabulary.decode(std::span(tokens).subspan(has_bos ? 1 : 0))}}));
}

}  // namespace strata::detail::serve
