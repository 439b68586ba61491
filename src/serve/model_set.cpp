#include "model_set.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "strata/core/option_name.hpp"
#include "strata/core/wording.hpp"
#include "strata/model/identity.hpp"

namespace strata::detail::serve {
namespace {

/// Reads the model's header again if need be, and has the progress of each load reported to `monitor` too.
found_model reopen(const listed_model& listed, rate_monitor& monitor) {
  found_model model = listed.found;
  if (model.description.files.empty()) model.description = describe_model(model.path, model.options);
  model.options.progress = [&monitor, callers = model.options.progress](
                               std::string_view task, std::uint64_t so_far, std::uint64_t total) {
    monitor.note_progress({std::string(task), so_far, total});
    if (callers) callers(task, so_far, total);
  };
  return model;
}

model_card card_of(const listed_model& listed, const found_model& model, const server_options& options) {
  model_card card{.name = listed.name,
                  .vocabulary = tokenizer(model.keys()),
                  .advised_sampling = model.advised_sampling(),
                  .context = model.description.context,
                  .routing = model.options.routing.value_or(routing::tunable{}),
                  .pictures = model.pictures()};
  if (options.conversations.keeps_files && !options.conversations.folder.empty())
    card.identity = identity_of(model.description, model.options);
  if (!listed.chat_template.empty() || model.keys().contains("tokenizer.chat_template"))
    card.chat = model.chat_format(card.vocabulary, listed.chat_template);
  return card;
}

}  // namespace

/// Each member uses only those before it, so it is destroyed before what it uses.
struct model_set::opened_model {
  opened_model(model_set& set, const listed_model& listed)
      : model(reopen(listed, set.monitor_)),
        loader(model, set.options_, set.hooks_),
        pool(card_of(listed, model, set.options_), set.options_.pool, loader, set.arbiter_, set.log_,
             set.hooks_),
        apis(pool, set.options_.defaults, set.options_.conversations),
        parts{set.options_, set, listed, model, pool, set.log_, set.monitor_, apis} {}

  found_model model;
  engine_loader loader;
  model_pool pool;
  inference_api apis;
  server_parts parts;
  std::once_flag has_routes;
  route_table routes;
};

model_set::model_set(const server_options& options, request_log& log, rate_monitor& monitor,
                     server_hooks& hooks)
    : options_(options),
      log_(log),
      monitor_(monitor),
      hooks_(hooks),
      listed_(list_models(options)),
      arbiter_(options.pool.most_loaded),
      opened_(listed_.size()),
      defaults_(options.defaults),
      vram_reserve_(options.pool.vram_reserve) {
  log.names_models = listed_.size() > 1;
  // A fault in the options, such as a bad template, should end the program now.
  opened(listed_.front());
}

model_set::~model_set() {
  finish_stop();
  arbiter_.clear();
}

void model_set::for_each_name(
    const std::function<void(const listed_model&, const std::string&)>& visit) const {
  const auto visit_names = [&](const listed_model& model) {
    visit(model, model.name);
    for (const std::string& alias : model.aliases) visit(model, alias);
  };
  const listed_model& usual = choose("");
  visit_names(usual);
  for (const listed_model& model : listed_)
    if (&model != &usual) visit_names(model);
}

const listed_model* model_set::find(std::string_view name) const {
  constexpr std::size_t longest_name = 4096;
  if (name.empty() || name.size() > longest_name) return nullptr;
  auto found = std::ranges::find(listed_, name, &listed_model::name);
  if (found == listed_.end())
    found = std::ranges::find_if(listed_, [&](const listed_model& model) { return model.answers_to(name); });
  return found == listed_.end() ? nullptr : &*found;
}

const listed_model& model_set::require(std::string_view name) const {
  if (const listed_model* model = find(name)) return *model;
  std::string names;
  for (const listed_model& model : listed_) names += (names.empty() ? "" : ", ") + quote(model.name);
  throw http_error(404,
                   fmt::format("this server has no model {}; choose from {:.1000}, or restart it with {}",
                               quote(name), names, option_name("models_dir")),
                   "model_not_found");
}

const listed_model& model_set::choose(std::string_view name, model_use use) const {
  if (const listed_model* model = find(name)) return *model;
  return *std::ranges::min_element(listed_, {}, [use](const listed_model& model) {
    return std::pair(model.use != use, model.use == model_use::chat);
  });
}

model_set::opened_model& model_set::opened(const listed_model& model) {
  std::unique_ptr<opened_model>& place = opened_[index_of(model)];
  if (if_open(model) != nullptr) return *place;
  const std::lock_guard one_at_a_time(opening_);
  if (place) return *place;
  auto made = std::make_unique<opened_model>(*this, model);
  const std::lock_guard lock(mutex_);
  made->apis.set_defaults(defaults_);
  made->pool.set_vram_reserve(vram_reserve_, {});
  if (arbiter_.is_stopping()) made->pool.begin_stop();
  arbiter_.add(made->pool, model.use != model_use::chat);
  place = std::move(made);
  return *place;
}

const server_parts& model_set::open(const listed_model& model) {
  as_unavailable([&] { opened(model); });
  return opened(model).parts;
}

const route_table& model_set::routes_of(const listed_model& model) {
  const server_parts& parts = open(model);
  opened_model& own = opened(model);
  std::call_once(own.has_routes, [&] { own.routes = routes_of_model(parts); });
  return own.routes;
}

const server_parts* model_set::if_open(const listed_model& model) const {
  const std::lock_guard lock(mutex_);
  const std::unique_ptr<opened_model>& own = opened_[index_of(model)];
  return own ? &own->parts : nullptr;
}

std::vector<const server_parts*> model_set::all_open() const {
  std::vector<const server_parts*> all;
  for (const listed_model& model : listed_)
    if (const server_parts* parts = if_open(model)) all.push_back(parts);
  return all;
}

int model_set::context_of(const listed_model& model) const {
  const server_parts* parts = if_open(model);
  return parts != nullptr ? parts->pool.card().context : model.context;
}

pool_report model_set::report(const listed_model& model) const {
  const server_parts* parts = if_open(model);
  return parts != nullptr ? parts->pool.report() : pool_report{};
}

pool_report model_set::report() const {
  // One model that cannot be loaded does not make the server unhealthy, unless it is the default.
  constexpr std::array precedence{model_state::unloaded, model_state::unloading, model_state::failed,
                                  model_state::loading,  model_state::ready,     model_state::stopping};
  const listed_model& usual = choose("");
  pool_report all;
  for (const server_parts* parts : all_open()) {
    pool_report one = parts->pool.report();
    if (one.state == model_state::failed && &parts->listed != &usual) continue;
    if (std::ranges::find(precedence, one.state) > std::ranges::find(precedence, all.state))
      all.state = one.state;
    if (all.problem.empty()) all.problem = one.problem;
    all.slots += one.slots;
    all.running += one.running;
    all.waiting += one.waiting;
    for (engine_report& engine : one.engines) {
      engine.replica += first_replica(parts->listed);
      all.engines.push_back(std::move(engine));
    }
  }
  return all;
}

const listed_model& model_set::in_use() const {
  const listed_model* latest = &choose("");
  std::chrono::steady_clock::time_point last_use;
  for (const server_parts* parts : all_open())
    if (const auto held = parts->pool.resident();
        held && held->last_use > last_use && parts->listed.use == model_use::chat) {
      latest = &parts->listed;
      last_use = held->last_use;
    }
  return *latest;
}

void model_set::unload(const listed_model& model, duration timeout) {
  if (const server_parts* parts = if_open(model)) parts->pool.unload(timeout);
}

void model_set::set_defaults(const request_defaults& defaults) {
  const std::lock_guard lock(mutex_);
  defaults_ = defaults;
  for (const std::unique_ptr<opened_model>& own : opened_)
    if (own) own->apis.set_defaults(defaults);
}

void model_set::set_vram_reserve(std::optional<std::uint64_t> bytes, duration timeout) {
  for (const server_parts* parts : all_open()) parts->pool.set_vram_reserve(bytes, timeout);
  const std::lock_guard lock(mutex_);
  vram_reserve_ = bytes;
}

void model_set::begin_stop() {
  const std::lock_guard lock(mutex_);
  arbiter_.begin_stop();
  for (const std::unique_ptr<opened_model>& own : opened_)
    if (own) own->pool.begin_stop();
}

bool model_set::finish_stop() {
  begin_stop();
  bool clean = true;
  for (const server_parts* parts : all_open()) clean = parts->pool.finish_stop() && clean;
  return clean;
}

}  // namespace strata::detail::serve
