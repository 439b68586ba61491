#include "strata/serve/chat_server.hpp"

#include <nlohmann/json.hpp>

#include "codec/endpoints.hpp"
#include "strata/core/fail.hpp"
#include "strata/serve/server_core.hpp"

namespace strata::detail::serve {
namespace {

server_options core_options_of(std::string_view model, chat_server_options given) {
  if (given.max_queue < 0) fail<usage_error>("{} is negative; give 0 or more", option_name("max_queue"));
  server_options options{.model = std::string(model),
                         .chat_template = std::move(given.chat_template),
                         .pool = {.start_timeout = std::chrono::years(1), .max_queue = given.max_queue},
                         .engine = std::move(given.engine)};
  if (given.log) options.log = std::move(given.log);
  return options;
}

/// Parses `text` within the limits of an HTTP request's body. `what` names it in the error message.
json parse_json_object(std::string text, std::string_view what) {
  try {
    return http_request{.body = std::move(text)}.json();
  } catch (const http_error& problem) {
    fail<usage_error>("{} is not a usable JSON object: {}", what, problem.what());
  }
}

/// The request as a body for /v1/chat/completions, so that both are checked by the same code. The messages
/// are left out, since they already have their parsed form.
json chat_completion_body(const chat_request& request) {
  json body = parse_json_object(request.extra_fields, "extra_fields");
  body["messages"] = json::array();
  if (request.max_tokens != 0) body["max_tokens"] = request.max_tokens;
  if (request.temperature) body["temperature"] = *request.temperature;
  if (!request.tools.empty()) body["tools"] = json::array();
  for (const chat::tool& tool : request.tools) {
    json function{{"name", tool.name}, {"description", tool.description}};
    if (!tool.parameters.empty())
      function["parameters"] = parse_json_object(tool.parameters, "the schema of the tool " + tool.name);
    body["tools"].push_back({{"function", std::move(function)}});
  }
  return body;
}

/// Streams a single reply to the request's callbacks, and then fulfils a promise with it.
class promise_sink final : public reply_sink {
 public:
  promise_sink(const reply_plan& plan, chat_request& request, std::stop_token cancel)
      : reply_sink(plan),
        on_text_(std::move(request.on_text)),
        on_reasoning_(std::move(request.on_reasoning)),
        cancel_(std::move(cancel)) {}

  std::future<chat_reply> future() { return promise_.get_future(); }

  void on_part_grew(const reply& so_far, const std::string& more) override {
    const reply_part::kind what = so_far.parts.back().what;
    if (what == reply_part::kind::text && on_text_) on_text_(more);
    if (what == reply_part::kind::thinking && on_reasoning_) on_reasoning_(more);
  }

  void on_reply_ended(const reply& done) override {
    promise_.set_value({.message = message_of(done),
                        .finish = done.why == ending::length ? finish_reason::length : finish_reason::stop,
                        .tokens = done.tokens,
                        .timings = done.timings});
  }

  void on_failure(const std::exception_ptr& problem) override {
    // Not `*cancelled`, which a server that is stopping sets too.
    if (cancel_.stop_requested())
      promise_.set_value({.message = message_of(replies.front()), .finish = finish_reason::cancelled});
    else
      promise_.set_exception(problem);
  }

 private:
  std::function<void(std::string_view)> on_text_, on_reasoning_;
  std::promise<chat_reply> promise_;
  std::stop_token cancel_;
};

std::future<chat_reply> submit_chat(const job_builder& builder, chat_request request,
                                    const std::stop_token& cancel) {
  const json parsed = chat_completion_body(request);
  const field body(parsed);
  parsed_request asked = parse_chat_completion({.path = "/v1/chat/completions"}, body);
  std::ranges::move(request.messages, std::back_inserter(asked.talk.messages));
  reply_plan plan = builder.plan_chat(std::move(asked), body);
  plan.label.route = "chat";
  plan.replies.front().work.stop = cancel;
  const auto sink = std::make_shared<promise_sink>(plan, request, cancel);
  std::future<chat_reply> result = sink->future();
  builder.run(std::move(plan), sink);
  return result;
}

}  // namespace

}  // namespace strata::detail::serve

namespace strata {

struct chat_server::state {
  explicit state(detail::serve::server_options options) : core(std::move(options), no_hooks) {}

  detail::serve::server_hooks no_hooks;
  detail::serve::server_core core;
};

chat_server::chat_server(std::string_view model, chat_server_options options)
    : state_(std::make_unique<state>(detail::serve::core_options_of(model, std::move(options)))) {
  state_->core.load();
}

chat_server::~chat_server() { state_->core.finish_stop(); }

std::future<chat_reply> chat_server::submit(chat_request request, const std::stop_token& cancel) {
  try {
    return detail::serve::submit_chat(state_->core.builder(), std::move(request), cancel);
  } catch (const detail::serve::http_error& problem) {
    if (problem.status() == 400) throw usage_error(problem.what());
    throw;
  }
}

}  // namespace strata
