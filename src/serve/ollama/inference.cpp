// Ollama's routes that run the model: /api/chat, /api/generate, /api/embed and /api/embeddings.

#include "codec/endpoints.hpp"
#include "codec/foreign_fields.hpp"
#include "codec/job_builder.hpp"
#include "embeddings/embedder.hpp"
#include "model_set.hpp"
#include "ollama/context.hpp"
#include "ollama/replies.hpp"
#include "ollama/routes.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/option_name.hpp"

namespace strata::detail::serve::ollama {
namespace {

/// Sends a response when a job has ended.
class load_listener final : public job_listener {
 public:
  load_listener(std::shared_ptr<responder> out, http_response answer)
      : out_(std::move(out)), answer_(std::move(answer)) {}

  bool on_token(const scored_token& /*chosen*/, std::span<const scored_token> /*best*/) override {
    return false;
  }
  void on_finish(const generation& /*ended*/) override { out_->send(std::move(answer_)); }
  void on_failure(const std::exception_ptr& problem) override {
    out_->send(error_response(http_error::from(problem)));
  }

 private:
  std::shared_ptr<responder> out_;
  http_response answer_;
};

/// Handles a request with no input, which loads the model or, if `keep_alive` is zero, unloads it. An unknown
/// name is refused, because the request would otherwise seem to have succeeded.
void load_or_unload(const server_parts& parts, const request_body& body, http_response answer,
                    const http_request& request, responder_ref out) {
  if (const std::string name = body.common()["model"].text_or(""); !name.empty()) parts.models.require(name);
  if (body.asks_to_unload()) {
    if (!body.unloads())
      throw http_error(403, fmt::format("this page may not unload a model; add its origin to {}",
                                        option_name("trusted_origins")));
    parts.pool.unload_when_idle();
    return out->send(std::move(answer));
  }
  if (parts.pool.report().state == model_state::ready) {
    ensure_loaded(parts);  // This counts as a use, and so puts off an idle unload.
    return out->send(std::move(answer));
  }
  // A one-token job waits for the load in the queue, within the queue's limit, and holds no thread.
  job work{.request = {.prompt = {0}, .max_new_tokens = 0},
           .listener = std::make_shared<load_listener>(out, std::move(answer)),
           .keeps = false,
           .owner = {.key = request.key}};
  if (parts.listed.use != model_use::chat)
    work.embedding = {{1}, [](const std::vector<float>& /*pooled*/) {}};
  out->when_client_leaves([cancelled = work.cancelled] { *cancelled = true; });
  parts.pool.submit(std::move(work), {.route = request.path,
                                      .client = std::string(request.header("user-agent")),
                                      .remark = body.remark(),
                                      .key = request.key});
}

void answer_empty(const server_parts& parts, reply_form form, const request_body& body,
                  const http_request& request, responder_ref out) {
  load_or_unload(parts, body, empty_reply(form, body.model(), body.asks_to_unload() ? "unload" : "load"),
                 request, out);
}

void require_chat_model(const server_parts& parts) {
  if (parts.listed.use != model_use::chat)
    fail<usage_error>("{} does not generate text, since its file has a pooling type; name a chat model",
                      parts.listed.name);
}

void ignore_given(request_body& body, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names)
    if (!asks_nothing(body[name])) body.ignore(name);
}

void run_plan(const server_parts& parts, reply_plan plan, std::unique_ptr<reply_codec> codec,
              request_body& body, const http_request& request, responder_ref out) {
  ignore_given(body, {"truncate", "shift"});
  plan.label.remark = body.remark(std::move(plan.label.remark));
  parts.apis.builder().run(std::move(plan), std::move(codec), request, out);
  if (body.unloads()) parts.pool.unload_when_idle();
}

void post_chat(const server_parts& parts, const http_request& request, responder_ref out) {
  request_body body(parts, request);
  parsed_request asked = body.parse();
  read_conversation(asked, body);
  if (asked.talk.messages.empty()) return answer_empty(parts, reply_form::chat, body, request, out);
  require_chat_model(parts);
  ignore_given(body, {"system", "prompt", "images", "template"});
  run_plan(parts, parts.apis.builder().plan_chat(std::move(asked), body.common()),
           make_codec(reply_form::chat, body, parts.pool.card().vocabulary), body, request, out);
}

/// Whether the prompt goes to the model as it is. The only Go template that is understood asks for just that.
bool is_raw_prompt(const request_body& body) {
  std::string layout = body["template"].text_or("");
  std::erase(layout, ' ');
  if (!layout.empty() && layout != "{{.Prompt}}")
    body["template"].refuse("none, since Go templates are not run here; format the prompt and set raw");
  if (!body["raw"].flag().value_or(false)) return !layout.empty();
  for (const char* name : {"system", "context"})
    if (!asks_nothing(body[name])) body[name].refuse("none with raw, or leave out raw");
  return true;
}

void post_generate(const server_parts& parts, const http_request& request, responder_ref out) {
  request_body body(parts, request);
  const job_builder& builder = parts.apis.builder();
  const tokenizer& vocabulary = builder.card().vocabulary;
  parsed_request asked = body.parse();
  const bool is_raw = is_raw_prompt(body);
  std::vector<chat::message>& messages = asked.talk.messages;
  messages.push_back(message_with_images(asked, chat::role::user, body["prompt"], body["images"]));
  asked.settle_pictures(builder.card().pictures.has_value());
  const std::string text = messages.back().text;
  const bool has_pictures = !messages.back().pictures.empty();
  const std::string suffix = is_raw ? "" : body["suffix"].text_or("");
  if (text.empty() && suffix.empty() && !has_pictures)
    return answer_empty(parts, reply_form::generate, body, request, out);
  require_chat_model(parts);
  ignore_given(body, {"tools", "messages"});

  if (is_raw || !suffix.empty()) {
    if (has_pictures) body["images"].refuse("none with raw or suffix, which bypass the chat template");
    if (!asks_nothing(body["context"]))
      body["context"].refuse("none with suffix or template, which bypass the chat template");
    ignore_given(body, {"system"});
    if (is_raw) ignore_given(body, {"suffix"});
    const std::vector<token_id> prompt =
        is_raw ? builder.raw_prompt(text) : builder.fill_in_prompt({text, suffix});
    return run_plan(parts, builder.plan_completions({prompt}, asked, body.common(), 1),
                    make_codec(reply_form::generate, body, vocabulary), body, request, out);
  }
  if (const std::string system = body["system"].text_or(""); !system.empty())
    messages.insert(messages.begin(), chat::message{chat::role::system, system});
  reply_plan plan = plan_after(body["context"], std::move(asked), builder, body.common());
  auto codec =
      make_codec(reply_form::generate, body, vocabulary, context_of(plan.replies.front().work.request));
  run_plan(parts, std::move(plan), std::move(codec), body, request, out);
}

http_response embed_response(const std::string& model, const stopwatch& since_arrival,
                             embedding_result result) {
  std::string opening = text_of({{"model", model},
                                 {"total_duration", nanoseconds_in(since_arrival.seconds())},
                                 {"prompt_eval_count", result.tokens}});
  opening.pop_back();
  http_response response{.long_body = opening + R"(,"embeddings":[)"};
  response.long_body.splice(
      vector_items(std::move(result.vectors),
                   [](std::size_t /*index*/, std::span<const float> values) { return vector_text(values); }));
  response.long_body.append(std::string("]}"));
  return response;
}

http_response older_embed_response(const embedding_result& result) {
  return {.body = fmt::format(R"({{"embedding":{}}})",
                              result.vectors.empty() ? "[]" : vector_text(result.vectors.front()))};
}

/// The older route takes one `prompt`, never truncates it, and does not normalise the vector.
void post_embed(const server_parts& parts, const embedder& vectors, const http_request& request,
                responder_ref out) {
  const request_body body(parts, request);
  const bool is_older = request.path == "/api/embeddings";
  embedding_request asked{.input = body[is_older ? "prompt" : "input"], .norm = is_older ? -1 : 2};
  std::function<http_response(embedding_result)> answer = older_embed_response;
  if (is_older) {
    if (asked.input && !asked.input.is_text()) asked.input.refuse("a string, or use /api/embed");
  } else {
    if (body["dimensions"].integer() != 0) asked.dimensions = body["dimensions"];
    // Ollama truncates by default, but a client cannot tell that a vector stands for only part of its text.
    asked.truncates = body["truncate"].flag().value_or(false);
    answer = std::bind_front(embed_response, vectors.card().name, body.since_arrival);
  }
  if (!asked.input || asked.input.is("") || (asked.input.is_list() && asked.input.value().empty()))
    return load_or_unload(parts, body, answer({}), request, out);
  vectors.embed(asked, {request, out, std::move(answer), error_response, body.remark()});
  if (body.unloads()) parts.pool.unload_when_idle();
}

}  // namespace

route_table inference_routes(const server_parts& parts, const embedder& vectors) {
  return {{"POST", "/api/chat", std::bind_front(post_chat, parts), error_response},
          {"POST", "/api/generate", std::bind_front(post_generate, parts), error_response},
          {"POST", "/api/embed", std::bind_front(post_embed, parts, vectors), error_response},
          {"POST", "/api/embeddings", std::bind_front(post_embed, parts, vectors), error_response}};
}

}  // namespace strata::detail::serve::ollama
