#include "codec/job_builder.hpp"

#include <algorithm>
#include <random>

#include "strata/chat/excerpt.hpp"
#include "strata/chat/pictures.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/sizes.hpp"
#include "strata/routing/comparison.hpp"
#include "strata/routing/parse.hpp"
#include "strata/runtime/sampling/default_sampling.hpp"
#include "strata/runtime/schedule/job_output.hpp"
#include "strata/text/sequence_breakers.hpp"

namespace strata::detail::serve {
namespace {

/// Counting a prompt's tokens is exact up to this many, or up to the context if that is longer.
constexpr int most_counted_tokens = 1 << 18;
/// The limit on the total size of the strings in a `logit_bias`.
constexpr std::size_t most_biased_bytes = mib;

std::string cache_scope(const conversation_owner& owner) { return owner.key + owner.salt; }

void add_bias(sampling_options& options, const std::vector<token_id>& tokens, const field& bias) {
  // In llama.cpp's API, a bias of false bans the token.
  const double amount = text_of(bias.value()) == "false" ? -100 : bias.real(-1e30, 100).value_or(0);
  for (const token_id token : tokens) options.logit_bias[token] = static_cast<float>(amount);
}

/// Accepts OpenAI's object of token ids, or llama.cpp's list of [token, bias] pairs, in which a string stands
/// for all its tokens.
void read_logit_bias(sampling_options& options, const field& given, const tokenizer& vocabulary) {
  const auto last = static_cast<std::int64_t>(vocabulary.size()) - 1;
  if (given.is_list()) {
    std::size_t bytes = 0;
    for (const field& item : given.items()) {
      const std::vector<field> pair = item.items();
      if (pair.size() != 2 || !pair[0]) item.refuse("a token and its bias");
      if (pair[0].is_text()) bytes += pair[0].text().size();
      if (bytes > most_biased_bytes) given.refuse("at most 1 MiB of text");
      add_bias(options,
               pair[0].is_text() ? vocabulary.encode(pair[0].text())
                                 : std::vector{static_cast<token_id>(pair[0].integer(0, last).value_or(0))},
               pair[1]);
    }
    return;
  }
  for (const auto& [token, bias] : given.members()) {
    try {
      add_bias(options, {static_cast<token_id>(parse_integer(token, 0, last))}, bias);
    } catch (const usage_error&) {
      bias.refuse(fmt::format("token ids up to {}, and biases up to 100", last));
    }
  }
}

/// Reads a number of recent tokens, where -1 is all of them.
int window_in(const field& given, int fallback) {
  const std::int64_t window = given.integer().value_or(fallback);
  return window < 0 ? 1 << 30 : static_cast<int>(window);
}

void read_dry(sampling_options& options, const request_defaults& settings, const tokenizer& vocabulary) {
  options.dry_multiplier = static_cast<float>(settings["dry_multiplier"].real().value_or(0));
  if (options.dry_multiplier == 0) return;
  // As in llama.cpp, a base below 1 means the default.
  if (const double base = settings["dry_base"].real().value_or(0); base >= 1)
    options.dry_base = static_cast<float>(base);
  options.dry_allowed_length =
      static_cast<int>(settings["dry_allowed_length"].integer().value_or(options.dry_allowed_length));
  options.dry_window = window_in(settings["dry_penalty_last_n"], options.dry_window);
  const field given = settings["dry_sequence_breakers"];
  options.dry_breakers = breaker_sequences(given ? stop_strings_in(given) : default_breakers(), vocabulary);
}

sampling_options sampling_of(const request_defaults& settings, const model_card& model,
                             bool thinking_is_off) {
  sampling_options options =
      default_sampling(model.advised_sampling, thinking_is_off, settings["temperature"].real());
  const auto read = [&](std::string_view name, float& value) {
    value = static_cast<float>(settings[name].real().value_or(value));
  };
  read("top_p", options.top_p);
  read("min_p", options.min_p);
  read("repetition_penalty", options.repetition_penalty);
  read("presence_penalty", options.presence_penalty);
  read("frequency_penalty", options.frequency_penalty);
  read("typical_p", options.typical_p);
  read("xtc_probability", options.xtc_probability);
  read("xtc_threshold", options.xtc_threshold);
  read_dry(options, settings, model.vocabulary);
  options.top_k = std::max(0, static_cast<int>(settings["top_k"].integer().value_or(options.top_k)));
  options.penalty_window = window_in(settings["penalty_last_n"], options.penalty_window);
  const std::int64_t seed = settings["seed"].integer().value_or(-1);
  options.seed = seed == -1 ? std::random_device()() : static_cast<std::uint64_t>(seed);
  return options;
}

[[noreturn]] void refuse_prompt(int tokens, int context) { refuse_length(tokens, context - 1); }

int longest_reply(int prompt_tokens, int context, const request_defaults& settings) {
  const int room = context - prompt_tokens;
  if (room < 1) refuse_prompt(prompt_tokens, context);
  const std::int64_t asked = settings["max_tokens"].integer().value_or(0);
  if (asked > room && settings["fit_max_tokens"].flag() == false)
    refuse_length(prompt_tokens, std::max<std::int64_t>(context - asked, 0), "lower max_tokens");
  return asked <= 0 || asked > room ? room : static_cast<int>(asked);
}

std::optional<routing::tunable> routing_in(const field& given) {
  if (!given) return std::nullopt;
  try {
    return parse_routing(given.text());
  } catch (const usage_error&) {
    given.refuse("exact, or a list such as tail-skip:7,prior:0.5,resident");
  }
}

void add_boundary(chat::prompt& prompt, std::int64_t length) {
  const auto place = std::lower_bound(prompt.boundaries.begin(), prompt.boundaries.end(), length);
  if (length > 0 && std::cmp_less(length, prompt.tokens.size()) &&
      (place == prompt.boundaries.end() || *place != length))
    prompt.boundaries.insert(place, static_cast<int>(length));
}

/// Marks the first `length` tokens as a prefix that later prompts will share. The prefix cache always keeps a
/// prompt's first checkpoint, so earlier boundaries are removed.
void make_first_boundary(chat::prompt& prompt, std::int64_t length) {
  if (std::cmp_greater_equal(length, prompt.tokens.size())) return;
  add_boundary(prompt, length);
  std::erase_if(prompt.boundaries, [&](int place) { return place < length; });
}

/// A copy of the conversation with the message after the first `count` changed, or nothing if there is no
/// such message. Chat templates merge and add turns, so the way to find the token at which those messages end
/// is to see where the two prompts diverge.
std::optional<chat::conversation> changed_after(chat::conversation talk, std::int64_t count) {
  talk.messages = chat::normalised(std::move(talk.messages));
  if (std::cmp_greater_equal(count, talk.messages.size())) return std::nullopt;
  talk.messages[count].text += '?';
  return talk;
}

int last_shared_boundary(const chat::prompt& prompt, const chat::prompt& other) {
  const auto shared = std::ranges::mismatch(prompt.tokens, other.tokens).in1 - prompt.tokens.begin();
  const auto after = std::ranges::upper_bound(prompt.boundaries, shared);
  return after == prompt.boundaries.begin() ? 0 : *(after - 1);
}

}  // namespace

void refuse_length(std::int64_t tokens, std::int64_t most, std::string_view cure) {
  throw http_error(400, describe_context_overflow(tokens, most, cure), "context_length_exceeded");
}

job_builder::job_builder(served_model& model, request_defaults defaults,
                         const prefix_cache_options& conversations)
    : model_(model),
      disk_(conversations.disk),
      constraints_(model.card().vocabulary),
      defaults_(std::move(defaults)) {
  const model_card& known = model.card();
  if (known.chat)
    prompts_ = std::make_shared<chat::prompt_builder>(
        known.vocabulary, *known.chat,
        conversations.keeps_files ? conversations.folder : std::filesystem::path(), conversations.warn,
        known.identity, known.pictures);
}

request_defaults job_builder::defaults() const {
  const std::lock_guard lock(mutex_);
  return defaults_;
}

void job_builder::set_defaults(const request_defaults& defaults) {
  const std::lock_guard lock(mutex_);
  defaults_ = defaults;
}

int job_builder::count_tokens(parsed_request asked, const field& body) const {
  prepare_chat(asked, body);
  if (const auto estimate = length_beyond(std::max(card().context, most_counted_tokens), asked))
    return *estimate;
  return static_cast<int>(build_prompt(std::move(asked.talk), asked.owner).tokens.size());
}

void job_builder::refuse_huge(std::string_view text) const {
  if (const auto estimate = chat::tokens_beyond(card().context, text, card().vocabulary))
    refuse_prompt(*estimate, card().context);
}

std::vector<token_id> job_builder::raw_prompt(std::string_view text) const {
  refuse_huge(text);
  return chat::raw_prompt(text, card().vocabulary);
}

std::vector<token_id> job_builder::fill_in_prompt(const fill_in_request& request) const {
  std::string all = std::string(request.prefix).append(request.suffix);
  if (request.other_files)
    for (const fill_in_file& other : *request.other_files) all.append(other.name).append(other.text);
  refuse_huge(all);
  return fill_in_format::of(card().vocabulary).prompt(request, card().vocabulary);
}

std::vector<token_id> job_builder::chat_prompt(parsed_request asked, const field& body) const {
  prepare_chat(asked, body);
  if (const auto estimate = length_beyond(card().context, asked)) refuse_prompt(*estimate, card().context);
  return build_prompt(std::move(asked.talk), asked.owner).tokens;
}

std::shared_ptr<const image> job_builder::cached_picture(const picture_test& is_wanted,
                                                         const conversation_owner& owner) const {
  return prompts_ ? prompts_->pictures().find_if(is_wanted, cache_scope(owner), owner.labels) : nullptr;
}

reply_plan job_builder::plan_chat(parsed_request asked, const field& body, int choices) const {
  const request_defaults settings = prepare_chat(asked, body);
  if (const auto estimate = length_beyond(card().context, asked)) refuse_prompt(*estimate, card().context);
  const std::int64_t shared = body["strata_prefix"]["messages"].integer(0, 1 << 30).value_or(0);
  std::optional<chat::conversation> other = shared > 0 ? changed_after(asked.talk, shared) : std::nullopt;
  chat::prompt prompt = build_prompt(std::move(asked.talk), asked.owner);
  if (other)
    make_first_boundary(prompt, last_shared_boundary(prompt, build_prompt(std::move(*other), asked.owner)));
  asked.rules.syntax = prompts_->format().calls;
  reply_plan plan{.prompts = prompts_};
  add_replies(plan, std::move(prompt), asked, body, settings, choices);
  return plan;
}

reply_plan job_builder::plan_completions(const std::vector<std::vector<token_id>>& prompts,
                                         const parsed_request& asked, const field& body, int choices) const {
  const request_defaults settings = defaults().overridden_by(body);
  reply_plan plan;
  for (const std::vector<token_id>& tokens : prompts)
    add_replies(plan, {tokens, chat::turn_ends(tokens, card().vocabulary)}, asked, body, settings, choices);
  return plan;
}

void job_builder::run(reply_plan plan, std::unique_ptr<reply_codec> codec, const http_request& request,
                      const std::shared_ptr<responder>& out) const {
  plan.label.route = request.path;
  plan.label.client = request.header("user-agent");
  plan.label.key = request.key;
  respond_with_replies(model_, std::move(plan), std::move(codec), out);
}

bool job_builder::erase(std::uint64_t label) const {
  // Conversations move from RAM to disk, so erase in that order, and one that is moving cannot be missed.
  const bool in_ram = model_.erase(label);
  const bool remembered = prompts_ && prompts_->forget(label);
  return (disk_ && erase_from(*disk_, label)) || in_ram || remembered;
}

request_defaults job_builder::prepare_chat(parsed_request& asked, const field& body) const {
  const request_defaults usual = defaults();
  request_defaults settings = usual.overridden_by(body);
  set_up_thinking(asked.thinking, usual, settings, asked.talk, asked.rules);
  asked.settle_pictures(card().pictures.has_value());
  return settings;
}

chat::prompt job_builder::build_prompt(chat::conversation talk, const conversation_owner& owner) const {
  if (!prompts_)
    fail<usage_error>("{} has no chat template; use /v1/completions, or give one with {}", card().name,
                      option_name("chat_template"));
  return prompts_->build(std::move(talk), cache_scope(owner), {owner.labels, owner.lasting});
}

std::optional<int> job_builder::length_beyond(int limit, const parsed_request& asked) const {
  const model_card& model = card();
  if (!model.chat) return std::nullopt;
  const std::vector<std::string_view> files = chat::picture_files(asked.talk.messages);
  // Each picture also has a token that marks its start, and one that marks its end.
  const int in_pictures = model.pictures ? count_picture_tokens(files, model.pictures->budget) +
                                               2 * static_cast<int>(files.size())
                                         : 0;
  if (const auto in_text =
          chat::tokens_beyond(limit, asked.talk, *model.chat, prompts_->format(), model.vocabulary))
    return *in_text + in_pictures;
  if (in_pictures < model.context) return std::nullopt;
  chat::conversation text_alone = asked.talk;
  for (chat::message& turn : text_alone.messages) turn.pictures.clear();
  return static_cast<int>(build_prompt(std::move(text_alone), asked.owner).tokens.size()) + in_pictures;
}

std::shared_ptr<token_constraint> job_builder::constraint_for(const reply_rules& rules) const {
  std::shared_ptr<token_constraint> constraint = constraints_.make(rules);
  if (!(rules.answer || rules.pattern) || rules.thinking != thinking_state::closed ||
      rules.calls == call_policy::required)
    return constraint;
  // The line breaks that follow the thinking are not part of the answer.
  std::string_view begun = rules.continued_text;
  begun.remove_prefix(std::min(begun.size(), begun.find_first_not_of("\r\n")));
  for (const token_id token : card().vocabulary.encode(begun, special_tokens::as_text)) {
    if (constraint->allows(token)) {
      constraint->accept(token);
    } else if (rules.pattern) {
      return constraints_.make(rules);  // The text is a lead-in, such as "Answer: ".
    } else {
      throw http_error(400,
                       "the assistant's message is not the start of an answer in the JSON format; correct "
                       "it, or leave out the message or the format");
    }
  }
  return constraint;
}

void job_builder::add_replies(reply_plan& plan, chat::prompt prompt, const parsed_request& asked,
                              const field& body, const request_defaults& settings, int choices) const {
  const model_card& model = card();
  const int length = static_cast<int>(prompt.tokens.size());
  // A prompt that is only scored needs no room for a reply.
  const bool fills_context = asked.prefills_only && asked.scores_prompt && length == model.context;
  const int most_tokens = fills_context ? 0 : longest_reply(length, model.context, settings);
  const int max_tokens = asked.prefills_only ? 0 : most_tokens;

  planned_reply planned{.rules = asked.rules};
  reply_rules& rules = planned.rules;
  rules.thinking = prompt.thinking;
  rules.continues_thinking = prompt.continues_thinking;
  rules.continued_text = std::move(prompt.continued_text);
  rules.max_tokens = max_tokens;
  rules.max_repeats = static_cast<int>(settings["repeat_stop_tokens"].integer().value_or(0));

  planned.work.log_probabilities = asked.log_probabilities;
  if (asked.scores_prompt) planned.work.scoring = prompt_scoring{.best = asked.log_probabilities.value_or(0)};
  planned.work.owner = asked.owner;
  std::ranges::copy(asked.included, std::back_inserter(planned.work.owner.labels));
  planned.work.keeps = body["strata_checkpoint"].flag().value_or(true);
  if (prompt.boundaries.empty() || !plan.prompts) add_boundary(prompt, length - 1);
  make_first_boundary(prompt, body["strata_prefix"]["tokens"].integer(0, 1 << 30).value_or(0));

  generation_request& request = planned.work.request;
  request = {
      .prompt = std::move(prompt.tokens), .max_new_tokens = max_tokens, .images = std::move(prompt.images)};
  if (planned.work.keeps) {
    request.boundaries = std::move(prompt.boundaries);
    planned.place = std::move(prompt.place);
  }
  if (!body["ignore_eos"].flag().value_or(false)) {
    request.stop_tokens.assign(model.vocabulary.stop_tokens().begin(), model.vocabulary.stop_tokens().end());
    if (!plan.prompts)
      std::ranges::copy(fill_in_format::of(model.vocabulary).end_tokens(),
                        std::back_inserter(request.stop_tokens));
  }
  request.sampling = sampling_of(settings, model, prompt.thinking_is_off);
  read_logit_bias(request.sampling, body["logit_bias"], model.vocabulary);
  request.routing = routing_in(body["routing"]);
  if (same_routing(request.routing, model.routing)) request.routing.reset();

  for (int choice = 0; choice < choices; ++choice, ++request.sampling.seed) {
    planned.work.constraint = constraint_for(rules);
    plan.replies.push_back(planned);
  }
  plan.streams = body["stream"].flag().value_or(false);
  plan.label.jobs = static_cast<int>(plan.replies.size());
  plan.label.remark = asked.remark();
}

}  // namespace strata::detail::serve
