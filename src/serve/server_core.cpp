#include "strata/serve/server_core.hpp"

#include "server_parts.hpp"
#include "strata/gguf/names.hpp"
#include "strata/model/identity.hpp"
#include "strata/serve/http/handler_pool.hpp"

namespace strata::detail::serve {
namespace {

std::string name_for(const found_model& model) {
  const std::filesystem::path first = model.description.files.front()->shard(0).path();
  const shard_name shard(first.filename().string());
  return shard.extension.empty() ? first.stem().string() : shard.stem;
}

model_card card_of(const found_model& model, const server_options& options) {
  model_card card{.name = options.model_name.empty() ? name_for(model) : options.model_name,
                  .aliases = options.aliases,
                  .vocabulary = tokenizer(model.keys()),
                  .advised_sampling = model.advised_sampling(),
                  .context = model.description.context,
                  .routing = model.options.routing.value_or(routing::tunable{}),
                  .identity = identity_of(model.description, model.options)};
  if (!options.chat_template.empty() || model.keys().contains("tokenizer.chat_template"))
    card.chat = model.chat_format(card.vocabulary, options.chat_template);
  return card;
}

/// Finds the model, and has the progress of each load reported to `monitor` as well as to the caller.
found_model find_monitored_model(const server_options& options, rate_monitor& monitor) {
  found_model model(options.model, options.engine, options.log);
  model.options.progress = [&monitor, callers = model.options.progress](
                               std::string_view task, std::uint64_t so_far, std::uint64_t total) {
    monitor.note_progress({std::string(task), so_far, total});
    if (callers) callers(task, so_far, total);
  };
  return model;
}

}  // namespace

/// Each member uses only those before it, so it is destroyed before what it uses.
struct server_core::state {
  state(server_options given, server_hooks& test_hooks)
      : options(std::move(given)),
        hooks(test_hooks),
        log(options.log),
        model(find_monitored_model(options, monitor)),
        loader(model, options, hooks),
        pool(card_of(model, options), options.pool, loader, log, hooks),
        apis(pool, options.defaults, options.conversations),
        timer([this](const std::stop_token& stop) { tick_until(stop); }) {}

  void tick_until(const std::stop_token& stop) {
    constexpr std::chrono::milliseconds period{200};
    pin_to_one_of(options.aux_cpus, 0);
    for (; !stop.stop_requested(); std::this_thread::sleep_for(period)) {
      pool.tick();
      monitor.sample(pool.report(), log);
    }
  }

  server_options options;
  server_hooks& hooks;
  rate_monitor monitor;
  request_log log;
  found_model model;
  engine_loader loader;
  model_pool pool;
  inference_api apis;
  std::jthread timer;
};

server_core::server_core(server_options options, server_hooks& hooks)
    : state_(std::make_unique<state>(std::move(options), hooks)) {}

server_core::~server_core() = default;

route_table server_core::routes() {
  state& own = *state_;
  const server_parts parts{own.options, own.model, own.pool, own.log, own.monitor, own.apis};
  route_table all;
  for (const route_table& some :
       {status_routes(parts), model_list_routes(parts), props_routes(parts), control_routes(parts),
        session_routes(parts), render_routes(parts), own.apis.routes(), own.hooks.routes(own.pool.card())})
    all.insert(all.end(), some.begin(), some.end());
  return all;
}

const job_builder& server_core::builder() const { return state_->apis.builder(); }

void server_core::log(std::string line) { state_->log.print(std::move(line)); }

void server_core::log_refusal(const http_request& request, const http_error& problem) {
  state_->log.add_refusal(request, problem);
}

bool server_core::load() {
  try {
    state_->pool.load(std::chrono::years(1));
    return true;
  } catch (const http_error&) {
    return false;
  } catch (const std::exception&) {
    state_->pool.finish_stop();
    throw;
  }
}

void server_core::begin_stop() { state_->pool.begin_stop(); }

bool server_core::finish_stop() {
  if (const auto& disk = state_->options.conversations.disk) skip_temporary_files(*disk);
  return state_->pool.finish_stop();
}

}  // namespace strata::detail::serve
