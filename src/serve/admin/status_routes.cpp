// The routes that report on the server: health, status, telemetry, metrics and recent requests.

#include <fmt/core.h>

#include <future>
#include <nlohmann/json.hpp>

#include "model_set.hpp"
#include "strata/os/memory.hpp"

namespace strata::detail::serve {
namespace {

using json = nlohmann::ordered_json;
using expert_map = std::vector<expert_place>;

template <class Part, class Whole>
double share(Part part, Whole whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

bool can_answer(model_state state) {
  return state == model_state::ready || state == model_state::unloaded || state == model_state::unloading;
}

/// This route needs no API key, so it does not reveal why a load failed.
http_response health(const server_parts& parts, const http_request& /*request*/) {
  const pool_report pool = parts.models.report();
  return json_response({{"status", can_answer(pool.state) ? "ok" : name_of(pool.state)},
                        {"loaded", pool.state == model_state::ready},
                        {"replicas", pool.engines.size()},
                        {"model", parts.pool.card().name},
                        {"max_context", parts.pool.card().context},
                        {"api_key", !parts.options.network.keys.empty()},
                        {"images", parts.pool.card().pictures.has_value()}},
                       can_answer(pool.state) ? 200 : 503);
}

json json_of(const request_totals& totals) {
  return {{"requests", totals.requests},
          {"failed", totals.of(outcome::failed)},
          {"cancelled", totals.of(outcome::cancelled)},
          {"refused", totals.refused},
          {"prompt_tokens", totals.prompt_tokens},
          {"reused_tokens", totals.reused_tokens},
          {"new_tokens", totals.new_tokens}};
}

json status_of(const server_parts& parts, const pool_report& pool) {
  const live_rates rates = parts.monitor.rates();
  const listed_model& model = parts.models.in_use();
  return {{"model", model.name},
          {"context", parts.models.context_of(model)},
          {"uptime", parts.monitor.uptime()},
          {"state", name_of(pool.state)},
          {"problem", pool.problem},
          {"loaded", pool.state == model_state::ready},
          {"busy", pool.running + pool.waiting > 0},
          {"queue",
           {{"running", pool.running}, {"waiting", pool.waiting}, {"limit", parts.options.pool.max_queue}}},
          {"rates",
           {{"new_tokens", rates.new_tokens},
            {"prompt_tokens", rates.prompt_tokens},
            {"pcie_bytes", rates.pcie_bytes},
            {"cpu_bytes", rates.cpu_bytes},
            {"drive_bytes", rates.drive_bytes}}},
          {"totals", json_of(parts.log.totals())}};
}

http_response status(const server_parts& parts, const http_request& /*request*/) {
  return json_response(status_of(parts, parts.models.report()));
}

/// vLLM's GET /load, which load balancers poll: the number of requests that are running or waiting.
http_response workload(const server_parts& parts, const http_request& /*request*/) {
  const pool_report pool = parts.models.report();
  return json_response({{"server_load", pool.running + pool.waiting}});
}

void add_decoding(json& engine, const decode_figures& latest) {
  const pick_counts& selections = latest.selections;
  engine["picks"] = {{"cache", share(selections.cache, selections.total())},
                     {"prefetched", share(selections.prefetched, selections.total())},
                     {"pcie", share(selections.pcie, selections.total())},
                     {"cpu", share(selections.cpu, selections.total())},
                     {"skipped", share(selections.skipped, selections.total())}};
  const double rest =
      std::max(0., latest.seconds - latest.draft_seconds - selections.cpu_seconds - selections.drive_seconds);
  engine["step"] = {{"seconds", share(latest.seconds, latest.windows)},
                    {"draft", share(latest.draft_seconds, latest.windows)},
                    {"cpu_experts", share(selections.cpu_seconds, latest.windows)},
                    {"drive", share(selections.drive_seconds, latest.windows)},
                    {"rest", share(rest, latest.windows)},
                    {"tokens", share(latest.tokens, latest.windows)},
                    {"acceptance", share(latest.accepted, latest.drafted)}};
}

json json_of(const engine_report& engine, const http_request& request) {
  const engine_facts& facts = engine.facts;
  const prefix_cache_status& kept = engine.status.conversations;
  json running = json::array();
  for (const running_job& job : engine.status.running) running.push_back(describe_job(job, request));
  return {{"replica", engine.replica},
          {"model", engine.model},
          {"summary", facts.summary},
          {"device", facts.device},
          {"storage", facts.storage},
          {"slots", engine.status.slots},
          {"waiting", engine.status.queued},
          {"running", running},
          {"memory",
           {{"device", facts.device_bytes},
            {"dense", facts.dense_bytes},
            {"cache", facts.cache_bytes},
            {"sequences", engine.status.sequence_bytes},
            {"sequence_capacity", engine.status.sequence_capacity},
            {"experts", facts.expert_bytes},
            {"experts_in_ram", facts.expert_ram_bytes}}},
          {"conversations",
           {{"in_ram", kept.in_ram},
            {"on_disk", kept.on_disk},
            {"ram_bytes", kept.ram_bytes},
            {"ram_budget", kept.ram_budget},
            {"disk_bytes", kept.disk_bytes}}},
          {"experts",
           {{"layers", facts.layers},
            {"per_layer", facts.experts_per_layer},
            {"cache_slots", facts.cache_slots}}}};
}

/// Where each expert is, by replica as `model_set::report` numbers them. An engine that does not answer
/// within a second, because it is in a long step, is left out.
std::map<int, expert_map> expert_maps(const model_set& models) {
  std::map<int, std::future<expert_map>> coming;
  for (const server_parts* own : models.all_open())
    own->pool.with_engines([&](int replica, service& engine) {
      const auto promise = std::make_shared<std::promise<expert_map>>();
      coming[models.first_replica(own->listed) + replica] = promise->get_future();
      engine.map_experts([promise](expert_map places) { promise->set_value(std::move(places)); });
    });
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  std::map<int, expert_map> maps;
  for (auto& [replica, map] : coming) {
    try {
      if (map.wait_until(deadline) == std::future_status::ready) maps[replica] = map.get();
    } catch (const std::future_error&) {  // NOLINT(bugprone-empty-catch): the engine has just closed.
    }
  }
  return maps;
}

json letters_of(const expert_map& places, std::size_t per_layer) {
  std::vector<std::string> layers;
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (i % per_layer == 0) layers.emplace_back();
    layers.back() += "drc"[static_cast<int>(places[i])];
  }
  return layers;
}

http_response telemetry(const server_parts& parts, const http_request& request) {
  // Which experts are cached depends on the recent prompts, so keys do not share that.
  const bool shows_maps = request.parameter("experts") == "1" && parts.options.network.keys.size() <= 1;
  const auto maps = shows_maps ? expert_maps(parts.models) : std::map<int, expert_map>();
  const pool_report pool = parts.models.report();
  const rate_monitor::load_progress progress = parts.monitor.progress();
  json all = status_of(parts, pool);
  all["loading"] = {{"task", progress.task}, {"done", progress.done}, {"total", progress.total}};
  all["host"] = {{"cpu_share", parts.monitor.rates().cpu_share},
                 {"ram_total", total_memory()},
                 {"ram_available", available_memory()}};
  all["engines"] = json::array();
  for (const engine_report& engine : pool.engines) {
    json one = json_of(engine, request);
    add_decoding(one, parts.monitor.decoding(engine.replica));
    if (maps.contains(engine.replica))
      one["expert_map"] = letters_of(maps.at(engine.replica), engine.facts.experts_per_layer);
    all["engines"].push_back(std::move(one));
  }
  return json_response(all);
}

http_response prometheus(const server_parts& parts, const http_request& /*request*/) {
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = prometheus_text(parts.pool.card().name, parts.models.report(), parts.log.totals())};
}

http_response metrics(const server_parts& parts, const http_request& request) {
  const auto accepts = [&](const char* type) {
    return request.header("accept").find(type) != std::string_view::npos;
  };
  const bool scraped = (accepts("text/plain") || accepts("openmetrics")) && !accepts("application/json");
  return (scraped ? prometheus : telemetry)(parts, request);
}

http_response recent_requests(const server_parts& parts, const http_request& request) {
  json list = json::array();
  for (const request_record& record : parts.log.recent(request.key))
    list.push_back({{"id", record.id},
                    {"time", record.arrival},
                    {"model", record.model},
                    {"route", record.label.route},
                    {"client", record.label.client},
                    {"remark", record.label.remark},
                    {"outcome", name_of(record.end)},
                    {"problem", record.problem},
                    {"replica", record.replica},
                    {"prompt_tokens", record.reuse.prompt_tokens},
                    {"reused_tokens", record.reuse.reused},
                    {"shared_tokens", record.reuse.shared},
                    {"source", name_of(record.reuse.source)},
                    {"new_tokens", record.new_tokens},
                    {"drafted", record.timings.drafted},
                    {"accepted", record.timings.accepted},
                    {"queue_seconds", record.queue_seconds},
                    {"prompt_seconds", record.timings.prompt_seconds},
                    {"decode_seconds", record.timings.decode_seconds}});
  return json_response({{"requests", list}});
}

http_response to_monitor(const server_parts& /*parts*/, const http_request& /*request*/) {
  return {.status = 302, .content_type = "text/plain", .headers = {{"Location", "./#monitor"}}};
}

}  // namespace

json describe_job(const running_job& job, const http_request& request) {
  if (job.key != request.key)
    return describe_job({.id = job.id, .decoding = job.decoding, .key = request.key}, request);
  return {{"id", job.id},
          {"decoding", job.decoding},
          {"prompt_tokens", job.prompt_tokens},
          {"read_tokens", job.read_tokens},
          {"new_tokens", job.new_tokens}};
}

route_table status_routes(const server_parts& parts) {
  const auto get = [&](const char* path, operation answer) { return get_route(path, answer, parts); };
  const auto open = [&](const char* path, operation answer) {
    return route{.method = "GET",
                 .path = path,
                 .handle = handler_for(answer, parts),
                 .needs_key = false,
                 .instant = true};
  };
  return {open("/health", health),
          open("/api/health", health),
          open("/v1/health", health),
          open("/api-monitor", to_monitor),
          get("/status", status),
          get("/v1/status", status),
          get("/load", workload),
          get("/v1/telemetry", telemetry),
          get("/metrics", metrics),
          get("/metrics/prometheus", prometheus),
          get("/api/requests", recent_requests)};
}

}  // namespace strata::detail::serve
