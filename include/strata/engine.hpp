#pragma once

#include "strata/any_engine.hpp"
#include "strata/runtime/plan/planned_model.hpp"
#include "strata/storage/mmap.hpp"
#include "strata/storage/resident.hpp"

namespace strata {

/// An engine of three policies: how experts reach RAM, which of them run, and on what device.
///
/// Only the constructor depends on the first two, so each further engine of one back end costs the compiler
/// next to nothing, and moving one into an `any_engine` loses nothing.
template <detail::storage_policy Storage, routing_policy Routing, detail::backend Backend>
class engine : public any_engine {
  static_assert(detail::routes<Backend, Routing>, "the back end's route() does not take this routing policy");

 public:
  /// The policies stand in for `options.storage` and `options.routing`.
  explicit engine(const std::filesystem::path& model, engine_options options = {}, const Routing& policy = {})
      : engine(detail::planned_model<Backend>(model, with_own_storage(std::move(options))), policy) {}

  engine(detail::planned_model<Backend> planned, const Routing& policy)
      : any_engine(std::move(planned).load(
            &detail::make_storage<Storage>,
            [policy](Backend& device, const detail::window& rows, const detail::routed_layer& layer) {
              device.route(rows, layer, policy);
            })) {}

 private:
  /// The memory plan counts RAM for the built-in policy that `Storage` names as its `kind`, or else none.
  static engine_options with_own_storage(engine_options options) {
    options.storage = storage_kind::mmap;
    if constexpr (requires { Storage::kind; }) options.storage = Storage::kind;
    return options;
  }
};

}  // namespace strata
