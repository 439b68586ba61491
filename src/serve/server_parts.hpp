#pragma once

// The routes that tell of the server, and those that change it. docs/server.md lists them.

#include "codec/inference_api.hpp"
#include "metrics/rate_monitor.hpp"

namespace strata::detail::serve {

/// All must outlive the routes.
struct server_parts {
  const server_options& options;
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

/// Saving and restoring session files, as llama.cpp's /slots does.
route_table session_routes(const server_parts& parts);

/// Waits for the model to load. Throws `http_error`: any failure is the server's.
void ensure_loaded(const server_parts& parts);

/// The body of a request that need not have one.
json body_of(const http_request& request);

/// vLLM's routes that give a request's prompt as tokens, by which its router picks a server.
route_table render_routes(const server_parts& parts);

/// In Prometheus's text format, under vLLM's names where it has them.
std::string prometheus_text(const std::string& model, const pool_report& pool, const request_totals& totals);

}  // namespace strata::detail::serve
