// Gives each model its own routes, and passes each request to those of the model that it names.

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "embeddings/embedder.hpp"
#include "model_set.hpp"
#include "ollama/routes.hpp"
#include "strata/core/wording.hpp"

namespace strata::detail::serve {
namespace {

/// The model that a request names, or nothing. It is left to the route to refuse a body that is not valid.
std::string named_model(const http_request& request) {
  try {
    const json& body = request.peek_json();
    const auto found = body.find("model");
    const auto* name = found == body.end() ? nullptr : found->get_ptr<const std::string*>();
    if (name != nullptr && !name->empty()) return *name;
  } catch (const http_error&) {  // NOLINT(bugprone-empty-catch): the query may still name one.
  }
  return std::string(request.parameter("model"));
}

model_use use_of_route(std::string_view path) {
  if (path.find("rerank") != std::string_view::npos) return model_use::reranking;
  return path.find("embed") != std::string_view::npos ? model_use::embedding : model_use::chat;
}

const route* route_like(const route& pattern, const route_table& routes) {
  const auto found = std::ranges::find_if(
      routes, [&](const route& own) { return own.method == pattern.method && own.path == pattern.path; });
  return found == routes.end() ? nullptr : &*found;
}

void ask_named_model(model_set& models, const route& pattern, const http_request& request,
                     const std::shared_ptr<responder>& out) {
  const listed_model& model =
      models.choose(models.list().size() > 1 ? named_model(request) : "", use_of_route(pattern.path));
  const route* own = route_like(pattern, models.routes_of(model));
  if (own == nullptr)
    throw http_error(400,
                     fmt::format("{} cannot serve {}; name another model", quote(model.name), pattern.path));
  own->handle(request, out);
}

/// Holds a response back, for a handler that answers at once and does not stream.
class held_response final : public responder {
 public:
  void send(http_response reply) override { response = std::move(reply); }
  void begin_stream(std::string /*content_type*/) override {}
  void write(lazy_text /*text*/) override {}
  void end_stream() override {}
  void when_silent(std::function<void()> /*action*/) override {}
  void when_client_leaves(std::function<void()> /*action*/) override {}

  std::optional<http_response> response;
};

/// Whether `model` may hold something under an id. One that has not been opened can have only the files of
/// earlier runs, which matter to a deletion.
bool may_hold_ids(model_set& models, const listed_model& model, bool include_files) {
  if (models.if_open(model) != nullptr || !include_files) return models.if_open(model) != nullptr;
  try {
    models.open(model);
    return true;
  } catch (const http_error&) {
    return false;
  }
}

/// For a route that reads or deletes something by its id, which does not say whose it is. The answer is a
/// 404 only if it is every model's.
void ask_every_model(const server_parts& usual, const route& pattern, const http_request& request,
                     const std::shared_ptr<responder>& out) {
  const bool include_files = pattern.method == "DELETE" && usual.options.conversations.keeps_files;
  const auto held = std::make_shared<held_response>();
  std::exception_ptr missing, failure;
  for (const listed_model& model : usual.models.list()) {
    if (!may_hold_ids(usual.models, model, include_files)) continue;
    try {
      if (const route* own = route_like(pattern, usual.models.routes_of(model))) own->handle(request, held);
    } catch (const std::exception&) {
      (http_error::from(std::current_exception()).status() == 404 ? missing : failure) =
          std::current_exception();
    }
  }
  if (held->response && !failure) return out->send(std::move(*held->response));
  if (failure || missing) std::rethrow_exception(failure ? failure : missing);
}

/// A default context is known only once the model has been loaded. So a prompt that exceeds the least one
/// has the model loaded, and is then tried again.
void load_if_too_long(const server_parts& parts, const handler& handle, const http_request& request,
                      const std::shared_ptr<responder>& out) {
  const bool knew_context = parts.pool.knows_context();
  try {
    handle(request, out);
  } catch (const http_error& problem) {
    if (knew_context || problem.code() != "context_length_exceeded") throw;
    ensure_loaded(parts);
    handle(request, out);
  }
}

}  // namespace

route_table routes_of_model(const server_parts& parts) {
  const embedder vectors(parts.pool, parts.model.description);
  route_table all;
  for (const route_table& some :
       {props_routes(parts), session_routes(parts), render_routes(parts), parts.apis.routes(),
        embedding_routes(vectors), ollama::inference_routes(parts, vectors)})
    all.insert(all.end(), some.begin(), some.end());
  const model_description& model = parts.model.description;
  if (parts.model.options.max_context == 0 && model.context < model.trained_length && !only_embeds(model))
    for (route& each : all)
      each.handle = std::bind_front(load_if_too_long, std::cref(parts), std::move(each.handle));
  return all;
}

route_table dispatching_routes(const server_parts& usual) {
  model_set& models = usual.models;
  route_table all;
  for (const model_use use : {model_use::chat, model_use::embedding, model_use::reranking}) {
    for (const route& pattern : models.routes_of(models.choose("", use))) {
      if (route_like(pattern, all) != nullptr) continue;
      route& added = all.emplace_back(pattern);
      if (models.list().size() == 1) continue;
      added.instant = false;
      if (pattern.method != "POST" && pattern.path.ends_with('*'))
        added.handle = std::bind_front(ask_every_model, std::cref(usual), pattern);
      else
        added.handle = std::bind_front(ask_named_model, std::ref(models), pattern);
    }
  }
  return all;
}

}  // namespace strata::detail::serve
