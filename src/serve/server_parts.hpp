#pragma once

// The routes that tell of the server, and those that change it. docs/server.md lists them.

#include "api/api.hpp"
#include "monitor.hpp"

namespace strata::app {

/// All must outlive the routes.
struct server_parts {
  const server_options& options;
  const found_model& model;
  model_host& host;
  request_log& log;
  const monitor& gauges;
  api& apis;
};

using operation = http_reply (*)(const server_parts& parts, const http_request& request);

inline handler handler_for(operation answer, const server_parts& parts) {
  return [=](const http_request& request, const std::shared_ptr<responder>& out) {
    out->send(answer(parts, request));
  };
}

/// Health, models, props, slots, status, metrics, telemetry and recent requests.
route_table report_routes(const server_parts& parts);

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
std::string prometheus_text(const std::string& model, const host_report& host, const request_totals& totals);

}  // namespace strata::app
