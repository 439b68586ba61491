// OpenAI's Completions API, whose prompts are raw text or tokens.

#include <nlohmann/json.hpp>

#include "codec/endpoints.hpp"
#include "codec/raw_prompts.hpp"
#include "openai/choices_codec.hpp"
#include "openai/log_probabilities.hpp"

namespace strata::detail::serve {
namespace {

class text_codec final : public choices_codec {
 public:
  /// `echoes` has, for each prompt, the text to send before its replies.
  text_codec(const model_card& model, const field& body, int choices, std::vector<std::string> echoes)
      : choices_codec({"cmpl-", "text_completion", "text_completion"}, model, body, choices),
        echoes_(std::move(echoes)) {}

  std::string opening(std::span<const reply> replies) override {
    std::string events;
    for (const reply& waiting : replies) events += part_grew(waiting, echoes_[waiting.index / choices_]);
    return events;
  }

  std::string part_begun(const reply& /*so_far*/) override { return {}; }

  std::string part_grew(const reply& so_far, const std::string& more) override {
    return send(so_far, {{"text", more}});
  }

 private:
  json whole_content(const reply& done) const override {
    return {{"text", echoes_[done.index / choices_] + done.joined(reply_part::kind::text)}};
  }

  json no_content() const override { return {{"text", ""}}; }

  json log_probabilities(int index, std::span<const token_choice> scores) override {
    return scored_columns(scores, vocabulary(), lists, characters_.at(index));
  }

  std::vector<std::string> echoes_;
  std::array<int, most_choices> characters_{};
};

}  // namespace

void post_completion(const job_builder& builder, const http_request& request, responder_ref out) {
  const json parsed = request.json();
  const field body(parsed);
  const tokenizer& vocabulary = builder.card().vocabulary;
  const int choices = choices_in(body);
  const field suffix = body["suffix"];
  const bool fills_in = !suffix.text_or("").empty();
  const auto prompts =
      fills_in
          ? std::vector<std::vector<token_id>>{builder.fill_in_prompt({body["prompt"].text(), suffix.text()})}
          : prompts_in(body["prompt"], most_choices / choices, builder);
  parsed_request asked = parse_completion_fields(request, body);
  asked.log_probabilities = body["logprobs"].integer(0, most_log_probabilities);
  const bool echoes = body["echo"].flag().value_or(false);
  if (echoes && fills_in) body["echo"].refuse("false, or no suffix");
  asked.scores_prompt = echoes && asked.log_probabilities;
  asked.prefills_only = asked.scores_prompt && asks_for_no_tokens(body);

  std::vector<std::string> texts;
  texts.reserve(prompts.size());
  for (const std::span<const token_id> tokens : prompts)
    texts.push_back(echoes ? vocabulary.decode(tokens.subspan(tokens.front() == vocabulary.bos() ? 1 : 0))
                           : "");
  auto codec = std::make_unique<text_codec>(builder.card(), body, choices, std::move(texts));
  builder.run(builder.plan_completions(prompts, asked, body, choices), std::move(codec), request, out);
}

}  // namespace strata::detail::serve
