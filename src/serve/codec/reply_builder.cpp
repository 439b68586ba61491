#include "codec/reply_builder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>
#include <mutex>
#include <utility>

#include "codec/answer_scores.hpp"
#include "strata/core/stopwatch.hpp"
#include "strata/serve/http/handler.hpp"
#include "strata/text/reply_parser.hpp"

namespace strata::detail::serve {
namespace {

/// Whether the partial JSON of a call's arguments has the first byte of a string value, at `from` or later.
bool begins_string_value(std::string_view arguments, std::size_t from) {
  return std::ranges::any_of(std::array<std::string_view, 2>{":\"", ": \""}, [&](std::string_view opening) {
    const std::size_t at = arguments.find(opening, from - std::min(from, opening.size()));
    return at != std::string_view::npos && at + opening.size() < arguments.size();
  });
}

/// Parses one job's tokens into the parts of a reply, and passes them to the sink.
class reply_builder final : public job_listener {
 public:
  reply_builder(std::shared_ptr<reply_sink> to, int index, const tokenizer& vocabulary,
                const reply_plan& plan)
      : to_(std::move(to)),
        reply_(to_->replies[index]),
        parser_(vocabulary, plan.replies[index].rules),
        scores_(plan.replies[index].work.log_probabilities.has_value()),
        place_(plan.replies[index].place),
        prompts_(plan.prompts) {
    if (scores_ && prompts_) answer_scores_.emplace(vocabulary);
  }

  /// Takes the log probabilities of the job's prompt, and then of every generated token, even a stop token:
  /// lm-eval drops the last entry of a one-token reply, and would otherwise lose the prompt's last token.
  void score_prompt(job& work, prompt_scoring& scoring) {
    reply_.scores.push_back({{work.request.prompt.front(), std::numeric_limits<float>::quiet_NaN()}, {}});
    stop_tokens_ = std::exchange(work.request.stop_tokens, {});
    // The job owns its listener, which is this object.
    scoring.on_token = [this](const scored_token& actual, std::span<const scored_token> best) {
      const std::lock_guard lock(to_->mutex);
      reply_.scores.push_back({actual, {best.begin(), best.end()}});
    };
  }

  void on_start(const reuse_report& reuse) override {
    const std::lock_guard lock(to_->mutex);
    reply_.reuse = reuse;
    prefill_clock_.restart();
    to_->on_progress(reply_, reuse.reused, 0.0);
  }

  void on_progress(int tokens) override {
    const std::lock_guard lock(to_->mutex);
    to_->on_progress(reply_, tokens, prefill_clock_.seconds());
  }

  bool on_token(const scored_token& chosen, std::span<const scored_token> best) override {
    const int thought = parser_.thinking_tokens();
    stopped_ = std::ranges::count(stop_tokens_, chosen.token) > 0;
    const std::vector<reply_piece> pieces =
        stopped_ ? std::vector<reply_piece>() : parser_.push(chosen.token);
    const std::lock_guard lock(to_->mutex);
    reply_.generated.push_back(chosen.token);
    if (scores_ && parser_.thinking_tokens() == thought) {
      token_choice score{chosen, {best.begin(), best.end()}};
      answer_scores_ ? answer_scores_->push(std::move(score)) : reply_.scores.push_back(std::move(score));
    }
    for (const reply_piece& piece : pieces) add(piece);
    return !stopped_ && parser_.ended() == early_end::none;
  }

  void on_finish(const generation& result) override {
    try {
      finish(result);
    } catch (...) {
      on_failure(std::current_exception());
    }
  }

  void on_failure(const std::exception_ptr& problem) override {
    const std::lock_guard lock(to_->mutex);
    to_->on_failure(problem);
  }

 private:
  void finish(const generation& result) {
    if (result.finish == finish_reason::cancelled && !stopped_ && parser_.ended() == early_end::none)
      throw http_error(503, "the request was cancelled; send it again");
    const bool by_itself = stopped_ || result.finish == finish_reason::stop;
    const std::lock_guard lock(to_->mutex);
    for (const reply_piece& piece : parser_.finish(by_itself)) add(piece, !by_itself);
    if (in_part_ && !by_itself && parser_.ended() != early_end::stop_string) reply_.parts.back().cut = true;
    end_part();
    reply_.why = why_it_ended(by_itself);
    if (reply_.why == ending::stop_string) reply_.stop_string = parser_.stop_string();
    reply_.tokens = static_cast<int>(result.tokens.size());
    reply_.thinking_tokens = parser_.thinking_tokens();
    reply_.timings = result.timings;
    // Add the reply to the reply cache before the client receives it, since the client's next request may
    // follow at once.
    if (place_ && (reply_.why == ending::stop || reply_.why == ending::calls))
      prompts_->remember(*place_, message_of(reply_), result.tokens);
    to_->on_reply_ended(reply_);
  }

  /// A tool call that broke off after it began to stream is left unclosed, so that no client runs half a
  /// command. It is reported as `length`, the APIs' only finish reason for an incomplete reply.
  ending why_it_ended(bool by_itself) const {
    if (std::ranges::any_of(reply_.parts, &reply_part::cut)) return ending::length;
    if (parser_.ended() == early_end::stop_string) return ending::stop_string;
    if (!by_itself) return ending::length;
    return std::ranges::count(reply_.parts, reply_part::kind::call, &reply_part::what) > 0 ? ending::calls
                                                                                           : ending::stop;
  }

  void add(const reply_piece& piece, bool at_limit = false) {
    switch (piece.what) {
      case reply_piece::kind::thinking:
        return write(reply_part::kind::thinking, piece.text);
      case reply_piece::kind::text:
        return write(reply_part::kind::text, piece.text);
      case reply_piece::kind::call_begun:
        end_part();
        held_call_ = {reply_part::kind::call, "", piece.text, new_id(to_->call_prefix())};
        return;
      case reply_piece::kind::arguments:
        return add_arguments(piece.text);
      case reply_piece::kind::call_cut:
        return cut_call(at_limit);
      case reply_piece::kind::call_ended:
        release_call();
        return end_part();
    }
  }

  /// A tool call cannot be retracted once it is sent, and may yet prove malformed. So it is held back until
  /// it is complete, or until it has a string value, which may be long and is worth streaming.
  void add_arguments(const std::string& more) {
    if (!held_call_) return write(reply_part::kind::call, more);
    const std::size_t before = held_call_->text.size();
    held_call_->text += more;
    if (to_->streams_arguments(*held_call_) && begins_string_value(held_call_->text, before)) release_call();
  }

  void release_call() {
    std::optional<reply_part> call = std::exchange(held_call_, std::nullopt);
    if (!call) return;
    const std::string arguments = std::exchange(call->text, {});
    begin_part(std::move(*call));
    write(reply_part::kind::call, arguments);
  }

  void cut_call(bool at_limit) {
    const std::optional<reply_part> call = std::exchange(held_call_, std::nullopt);
    if (!call) {
      reply_.parts.back().cut = true;
      end_part();
    } else if (!at_limit) {
      write(reply_part::kind::text, fmt::format("[unreadable call to {}: {}]\n", call->name, call->text));
    }
  }

  void write(reply_part::kind what, const std::string& text) {
    if (!in_part_ || reply_.parts.back().what != what) begin_part({what});
    reply_.parts.back().text += text;
    if (answer_scores_ && what == reply_part::kind::text) answer_scores_->take(text, reply_.scores);
    reply_.parts.back().end_score = reply_.scores.size();
    to_->on_part_grew(reply_, text);
  }

  void begin_part(reply_part part) {
    end_part();
    part.first_score = part.end_score = reply_.parts.empty() ? 0 : reply_.parts.back().end_score;
    reply_.parts.push_back(std::move(part));
    in_part_ = true;
    to_->on_part_begun(reply_);
  }

  void end_part() {
    if (std::exchange(in_part_, false)) to_->on_part_ended(reply_);
  }

  std::shared_ptr<reply_sink> to_;
  reply& reply_;
  reply_parser parser_;
  bool scores_;
  std::optional<answer_scores> answer_scores_;  ///< Unset for a raw completion, which reports every token.
  std::optional<chat::reply_place> place_;
  std::shared_ptr<chat::prompt_builder> prompts_;
  stopwatch prefill_clock_;
  /// A tool call that has begun but is not yet among the reply's parts.
  std::optional<reply_part> held_call_;
  bool in_part_ = false;
  /// The stop tokens that this object acts on in place of the engine, and whether one has come.
  std::vector<token_id> stop_tokens_;
  bool stopped_ = false;
};

}  // namespace

chat::message message_of(const reply& done) {
  chat::message said{chat::role::assistant, done.joined(reply_part::kind::text),
                     done.joined(reply_part::kind::thinking)};
  for (const reply_part& part : done.parts)
    if (part.what == reply_part::kind::call) said.calls.push_back({part.id, part.name, part.text});
  return said;
}

reply_sink::reply_sink(const reply_plan& plan) {
  for (const planned_reply& planned : plan.replies)
    replies.push_back({.index = static_cast<int>(replies.size()),
                       .reuse = {.prompt_tokens = static_cast<int>(planned.work.request.prompt.size())}});
}

void submit_replies(served_model& model, reply_plan plan, const std::shared_ptr<reply_sink>& to) {
  for (int index = 0; planned_reply & planned : plan.replies) {
    const auto builder = std::make_shared<reply_builder>(to, index++, model.card().vocabulary, plan);
    if (planned.work.scoring) builder->score_prompt(planned.work, *planned.work.scoring);
    planned.work.listener = builder;
    planned.work.cancelled = to->cancelled;
  }
  model.submit(std::move(plan.replies.front().work), plan.label);
  try {
    for (planned_reply& planned : std::span(plan.replies).subspan(1))
      model.submit(std::move(planned.work), plan.label);
    to->on_queued();
  } catch (...) {
    const std::lock_guard lock(to->mutex);
    to->on_failure(std::current_exception());
    throw;
  }
}

}  // namespace strata::detail::serve
