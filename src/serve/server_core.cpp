#include "strata/serve/server_core.hpp"

#include <algorithm>

#include "model_set.hpp"
#include "ollama/routes.hpp"
#include "strata/serve/http/handler_pool.hpp"

namespace strata::detail::serve {

/// Each member uses only those before it, so it is destroyed before what it uses.
struct server_core::state {
  state(server_options given, server_hooks& test_hooks)
      : options(std::move(given)),
        hooks(test_hooks),
        log(options.log),
        models(options, log, monitor, hooks),
        usual(models.open(models.choose(""))),
        timer([this](const std::stop_token& stop) { tick_until(stop); }) {}

  void tick_until(const std::stop_token& stop) {
    constexpr std::chrono::milliseconds period{200};
    pin_to_one_of(options.aux_cpus, 0);
    for (; !stop.stop_requested(); std::this_thread::sleep_for(period)) {
      for (const server_parts* parts : models.all_open()) parts->pool.tick();
      monitor.sample(models.report(), log);
    }
  }

  server_options options;
  server_hooks& hooks;
  rate_monitor monitor;
  request_log log;
  model_set models;
  const server_parts& usual;  ///< The default model's.
  std::jthread timer;
};

server_core::server_core(server_options options, server_hooks& hooks)
    : state_(std::make_unique<state>(std::move(options), hooks)) {}

server_core::~server_core() = default;

route_table server_core::routes() {
  const server_parts& usual = state_->usual;
  route_table all;
  for (const route_table& some :
       {status_routes(usual), model_list_routes(usual), control_routes(usual), ollama::listing_routes(usual),
        dispatching_routes(usual), state_->hooks.routes(usual.pool.card())})
    all.insert(all.end(), some.begin(), some.end());
  return all;
}

bool server_core::takes_pictures() const {
  return std::ranges::any_of(state_->models.list(), &listed_model::sees);
}

const job_builder& server_core::builder() const { return state_->usual.apis.builder(); }

void server_core::log(std::string line) { state_->log.print(std::move(line)); }

void server_core::log_refusal(const http_request& request, const http_error& problem) {
  state_->log.add_refusal(request, problem);
}

bool server_core::load() {
  try {
    state_->models.open(state_->models.list().front()).pool.load(std::chrono::years(1));
    return true;
  } catch (const http_error&) {
    return false;
  } catch (const std::exception&) {
    state_->models.finish_stop();
    throw;
  }
}

void server_core::begin_stop() { state_->models.begin_stop(); }

bool server_core::finish_stop() {
  if (const auto& disk = state_->options.conversations.disk) skip_temporary_files(*disk);
  return state_->models.finish_stop();
}

}  // namespace strata::detail::serve
