#pragma once

// The routes that report on the server or change it, and the objects that they work with. docs/server.md
// lists the routes.

#include "codec/inference_api.hpp"
#include "metrics/rate_monitor.hpp"

namespace strata::detail::serve {

class model_set;
struct listed_model;

/// The server as one model's routes see it. The routes that concern the whole server get the default model's
/// parts. All these objects must outlive the routes.
struct server_parts {
  const server_options& options;
  model_set& models;
  const listed_model& listed;
  const found_model& model;
  model_pool& pool;
  request_log& log;
  const rate_monitor& monitor;
  inference_api& apis;
};

using operation = http_response (*)(const server_parts& parts, const http_request& request);

inline handler handler_for(operation answer, const server_parts& parts) {
  return [=](const http_request& request, const std::shared_ptr<responder>& out) {
    out->send(answer(parts, request));
  };
}

inline route get_route(const char* path, operation answer, const server_parts& parts) {
  return {"GET", path, handler_for(answer, parts)};
}

/// The routes of which each model has its own copy: inference, /props, /slots and /render.
route_table routes_of_model(const server_parts& parts);

/// One route for each of those, which passes a request to the model that its body or its query names, or else
/// to the default. `usual` is the default model's parts.
route_table dispatching_routes(const server_parts& usual);

/// GET /v1/models.
route_table model_list_routes(const server_parts& parts);

/// llama.cpp's GET /props and GET /slots.
route_table props_routes(const server_parts& parts);

/// A running job as JSON. The token counts of a job that belongs to another API key are shown as zero.
json describe_job(const running_job& job, const http_request& request);

/// Health, status, metrics, telemetry and recent requests.
route_table status_routes(const server_parts& parts);

/// Load, unload, VRAM, settings, config, and the OpenAPI document.
route_table control_routes(const server_parts& parts);

/// Saves and restores session files, as llama.cpp's POST /slots/N does.
route_table session_routes(const server_parts& parts);

/// Runs `load`, and reports its failure as a 503: even a `usage_error` is then not the client's fault.
void as_unavailable(const std::function<void()>& load);

/// Loads the model if necessary, and waits for that. Any failure is thrown as an `http_error`.
void ensure_loaded(const server_parts& parts);

/// The request's JSON body, or an empty object if it has no body.
json body_of(const http_request& request);

/// vLLM's /render routes, which return a request's prompt as tokens. A router uses those to choose the server
/// that has the prefix cached.
route_table render_routes(const server_parts& parts);

/// The metrics in Prometheus's text format, under vLLM's names where vLLM has the same metric.
std::string prometheus_text(const std::string& model, const pool_report& pool, const request_totals& totals);

}  // namespace strata::detail::serve
