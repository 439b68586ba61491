#include <fmt/core.h>

#include <future>
#include <nlohmann/json.hpp>

#include "operations.hpp"
#include "strata/os/memory.hpp"

namespace strata::app {
namespace {

using json = nlohmann::ordered_json;
using expert_map = std::vector<detail::expert_place>;

template <class Part, class Whole>
double share(Part part, Whole whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

bool can_answer(model_state state) {
  return state == model_state::ready || state == model_state::unloaded || state == model_state::unloading;
}

/// It needs no key, so it keeps to itself why a load failed.
http_reply health(const server_parts& parts, const http_request& /*request*/) {
  const host_report host = parts.host.report();
  return json_reply({{"status", can_answer(host.state) ? "ok" : name_of(host.state)},
                     {"loaded", host.state == model_state::ready},
                     {"replicas", host.engines.size()},
                     {"model", parts.host.card().name},
                     {"max_context", parts.host.card().context},
                     {"api_key", !parts.options.network.keys.empty()},
                     {"images", false}},
                    can_answer(host.state) ? 200 : 503);
}

/// With the fields of OpenAI, Anthropic, vLLM and llama.cpp.
json describe_model(const server_parts& parts, const std::string& name) {
  const model_card& card = parts.host.card();
  const model_state state = parts.host.report().state;
  return {{"id", name},
          {"object", "model"},
          {"created", 0},
          {"owned_by", "strata"},
          {"type", "model"},
          {"display_name", name},
          {"created_at", "1970-01-01T00:00:00Z"},
          {"max_model_len", card.context},
          {"meta", {{"n_ctx", card.context}, {"n_vocab", card.vocabulary.size()}}},
          {"status", {{"value", state == model_state::ready ? "loaded" : name_of(state)}}}};
}

http_reply models(const server_parts& parts, const http_request& /*request*/) {
  const model_card& card = parts.host.card();
  json list = json::array({describe_model(parts, card.name)});
  for (const std::string& alias : card.aliases) list.push_back(describe_model(parts, alias));
  return json_reply({{"object", "list"},
                     {"data", list},
                     {"has_more", false},
                     {"first_id", card.name},
                     {"last_id", list.back()["id"]}});
}

/// Any name will do, as it does in a request.
http_reply one_model(const server_parts& parts, const http_request& request) {
  return json_reply(describe_model(parts, request.path.substr(std::string_view("/v1/models/").size())));
}

http_reply props(const server_parts& parts, const http_request& /*request*/) {
  const model_card& card = parts.host.card();
  const host_report host = parts.host.report();
  const sampling_options& advice = card.advised_sampling.usual;
  json params{{"temperature", advice.temperature},
              {"top_k", advice.top_k},
              {"top_p", advice.top_p},
              {"min_p", advice.min_p},
              {"n_predict", -1}};
  const std::map<std::string, std::string> llama_names{{"repetition_penalty", "repeat_penalty"},
                                                       {"penalty_last_n", "repeat_last_n"},
                                                       {"max_tokens", "n_predict"}};
  const request_defaults defaults = parts.apis.defaults();
  for (const auto& [name, value] : defaults.values().items())
    if (!value.is_null()) params[llama_names.contains(name) ? llama_names.at(name) : name] = value;
  return json_reply({{"default_generation_settings", {{"n_ctx", card.context}, {"params", params}}},
                     {"total_slots", std::max(1, host.slots)},
                     {"model_alias", card.name},
                     {"model_path", parts.options.model},
                     {"chat_template", card.chat ? card.chat->source() : ""},
                     {"modalities", {{"vision", false}}},
                     {"is_sleeping", host.state != model_state::ready},
                     {"build_info", fmt::format("Strata {}", server_version())}});
}

/// Of another key's job, only that it is there.
json json_of(const detail::running_job& job, const http_request& request) {
  if (job.key != request.key)
    return json_of({.id = job.id, .decoding = job.decoding, .key = request.key}, request);
  return {{"id", job.id},
          {"decoding", job.decoding},
          {"prompt_tokens", job.prompt_tokens},
          {"read_tokens", job.read_tokens},
          {"new_tokens", job.new_tokens}};
}

http_reply slots(const server_parts& parts, const http_request& request) {
  json list = json::array();
  for (const engine_report& engine : parts.host.report().engines) {
    for (int slot = 0; slot < engine.status.slots; ++slot) {
      const bool busy = slot < std::ssize(engine.status.running);
      list.push_back({{"id", list.size()},
                      {"replica", engine.replica},
                      {"n_ctx", engine.facts.context},
                      {"is_processing", busy}});
      if (busy) list.back()["request"] = json_of(engine.status.running[slot], request);
    }
  }
  return json_reply(list);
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

json status_of(const server_parts& parts, const host_report& host) {
  const live_rates rates = parts.gauges.rates();
  return {{"model", parts.host.card().name},
          {"context", parts.host.card().context},
          {"uptime", parts.gauges.uptime()},
          {"state", name_of(host.state)},
          {"problem", host.problem},
          {"loaded", host.state == model_state::ready},
          {"busy", host.running + host.waiting > 0},
          {"queue",
           {{"running", host.running}, {"waiting", host.waiting}, {"limit", parts.options.life.max_queue}}},
          {"rates",
           {{"new_tokens", rates.new_tokens},
            {"prompt_tokens", rates.prompt_tokens},
            {"pcie_bytes", rates.pcie_bytes},
            {"cpu_bytes", rates.cpu_bytes},
            {"drive_bytes", rates.drive_bytes}}},
          {"totals", json_of(parts.log.totals())}};
}

http_reply status(const server_parts& parts, const http_request& /*request*/) {
  return json_reply(status_of(parts, parts.host.report()));
}

/// vLLM's, which routers ask for.
http_reply workload(const server_parts& parts, const http_request& /*request*/) {
  const host_report host = parts.host.report();
  return json_reply({{"server_load", host.running + host.waiting}});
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
  const detail::engine_facts& facts = engine.facts;
  const detail::prefix_cache_status& kept = engine.status.conversations;
  json running = json::array();
  for (const detail::running_job& job : engine.status.running) running.push_back(json_of(job, request));
  return {{"replica", engine.replica},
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

/// By replica. An engine that is in the middle of a long step gives none.
std::map<int, expert_map> expert_maps(model_host& host) {
  std::map<int, std::future<expert_map>> coming;
  host.with_engines([&](int replica, detail::service& engine) {
    const auto promise = std::make_shared<std::promise<expert_map>>();
    coming[replica] = promise->get_future();
    engine.map_experts([promise](expert_map places) { promise->set_value(std::move(places)); });
  });
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  std::map<int, expert_map> maps;
  for (auto& [replica, map] : coming) {
    try {
      if (map.wait_until(deadline) == std::future_status::ready) maps[replica] = map.get();
    } catch (const std::future_error&) {  // NOLINT(bugprone-empty-catch): nor does one that has just closed.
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

http_reply telemetry(const server_parts& parts, const http_request& request) {
  const auto maps =
      request.parameter("experts") == "1" ? expert_maps(parts.host) : std::map<int, expert_map>();
  const host_report host = parts.host.report();
  const monitor::load_progress progress = parts.gauges.progress();
  json all = status_of(parts, host);
  all["loading"] = {{"task", progress.task}, {"done", progress.done}, {"total", progress.total}};
  all["host"] = {{"cpu_share", parts.gauges.rates().cpu_share},
                 {"ram_total", detail::total_memory()},
                 {"ram_available", detail::available_memory()}};
  all["engines"] = json::array();
  for (const engine_report& engine : host.engines) {
    json one = json_of(engine, request);
    add_decoding(one, parts.gauges.decoding(engine.replica));
    if (maps.contains(engine.replica))
      one["expert_map"] = letters_of(maps.at(engine.replica), engine.facts.experts_per_layer);
    all["engines"].push_back(std::move(one));
  }
  return json_reply(all);
}

http_reply prometheus(const server_parts& parts, const http_request& /*request*/) {
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = prometheus_text(parts.host.card().name, parts.host.report(), parts.log.totals())};
}

http_reply metrics(const server_parts& parts, const http_request& request) {
  const auto accepts = [&](const char* type) {
    return request.header("accept").find(type) != std::string_view::npos;
  };
  const bool scraped = (accepts("text/plain") || accepts("openmetrics")) && !accepts("application/json");
  return (scraped ? prometheus : telemetry)(parts, request);
}

http_reply recent_requests(const server_parts& parts, const http_request& request) {
  json list = json::array();
  for (const request_record& record : parts.log.recent(request.key))
    list.push_back({{"id", record.id},
                    {"time", record.arrival},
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
  return json_reply({{"requests", list}});
}

http_reply to_monitor(const server_parts& /*parts*/, const http_request& /*request*/) {
  return {.status = 302, .content_type = "text/plain", .headers = {{"Location", "./#monitor"}}};
}

}  // namespace

route_table report_routes(const server_parts& parts) {
  const auto get = [&](const char* path, operation answer) {
    return route{"GET", path, handler_for(answer, parts)};
  };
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
          get("/v1/models", models),
          get("/models", models),
          get("/v1/models/*", one_model),
          get("/props", props),
          get("/slots", slots),
          get("/status", status),
          get("/v1/status", status),
          get("/load", workload),
          get("/v1/telemetry", telemetry),
          get("/metrics", metrics),
          get("/metrics/prometheus", prometheus),
          get("/api/requests", recent_requests)};
}

}  // namespace strata::app
