#pragma once

#include "pool/model_list.hpp"
#include "server_parts.hpp"

namespace strata::detail::serve {

/// All the models of a server. Each gets its tokenizer, its pool and its own routes when a request first
/// names it. Any thread may call it. Every `listed_model` that is passed in must be an element of `list()`.
class model_set {
 public:
  /// Lists the models, downloading them if necessary, but loads none. The arguments must outlive it.
  model_set(const server_options& options, request_log& log, rate_monitor& monitor, server_hooks& hooks);
  ~model_set();

  std::span<const listed_model> list() const { return listed_; }
  /// Visits each model under its name and then its aliases. The default model comes first, since many clients
  /// take the first that is listed.
  void for_each_name(const std::function<void(const listed_model&, const std::string&)>& visit) const;
  /// The model that answers to `name`, or null. A name is only ever compared with the list.
  const listed_model* find(std::string_view name) const;
  /// Like `find`, but throws a 404 that lists the models.
  const listed_model& require(std::string_view name) const;
  /// The model that answers to `name`, or else the default: the first that suits `use` best.
  const listed_model& choose(std::string_view name, model_use use = model_use::chat) const;

  /// The model's pool and APIs, which last as long as this object. The first call reads the tokenizer, and
  /// throws a 503 if it cannot. No call loads the weights: `ensure_loaded` does, and so does any job.
  const server_parts& open(const listed_model& model);
  /// The routes that each model has its own copy of. It opens the model.
  const route_table& routes_of(const listed_model& model);
  /// The model's pool and APIs, or null if it has never been opened.
  const server_parts* if_open(const listed_model& model) const;
  std::vector<const server_parts*> all_open() const;

  /// The model's context: see `model_pool::card`.
  int context_of(const listed_model& model) const;
  /// One model's state. It is loaded if the state is `ready`, and its engines' facts then give its memory.
  pool_report report(const listed_model& model) const;
  /// The requests and engines of all the models together, with the replicas numbered through. The state is
  /// `ready` if any model's is.
  pool_report report() const;
  int first_replica(const listed_model& model) const {
    return static_cast<int>(index_of(model)) * options_.pool.replicas;
  }
  /// The chat model that was used last among those that are loaded, or else the default.
  const listed_model& in_use() const;

  /// See `model_pool::unload`. It does nothing to a model that is not loaded.
  void unload(const listed_model& model, duration timeout);

  /// These apply to every model, including those that are opened later.
  void set_defaults(const request_defaults& defaults);
  void set_vram_reserve(std::optional<std::uint64_t> bytes, duration timeout);
  void begin_stop();
  bool finish_stop();

 private:
  struct opened_model;

  opened_model& opened(const listed_model& model);
  std::size_t index_of(const listed_model& model) const { return &model - listed_.data(); }

  const server_options& options_;
  request_log& log_;
  rate_monitor& monitor_;
  server_hooks& hooks_;
  const std::vector<listed_model> listed_;
  load_arbiter arbiter_;

  std::mutex opening_;        ///< Held while a model is opened. Lock it before `mutex_`.
  mutable std::mutex mutex_;  ///< Guards the members below, and is never held for long.
  std::vector<std::unique_ptr<opened_model>> opened_;  ///< In the order of `listed_`. Null until opened.
  request_defaults defaults_;
  std::optional<std::uint64_t> vram_reserve_;
};

}  // namespace strata::detail::serve
