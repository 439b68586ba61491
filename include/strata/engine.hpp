#pragma once

#include "strata/any_engine.hpp"
#include "strata/runtime/plan/planned_model.hpp"
#include "strata/storage/mmap.hpp"
#include "strata/storage/resident.hpp"

namespace strata {

/// An engine built from three types: a storage policy (how experts reach RAM), a routing policy (which
/// experts run) and a back end (the device that runs the model).
///
/// Only the constructor depends on the two policies, so a further engine on the same back end adds almost no
/// compile time. The class has no state of its own, so it can be moved into an `any_engine`.
template <detail::storage_policy Storage, routing_policy Routing, detail::backend Backend>
class engine : public any_engine {
  static_assert(detail::routes<Backend, Routing>, "the back end's route() does not take this routing policy");

 public:
  /// `Storage` and `policy` take the place of `options.storage` and `options.routing`.
  explicit engine(const std::filesystem::path& model, engine_options options = {}, const Routing& policy = {})
      : engine(detail::planned_model<Backend>(model, with_own_storage(std::move(options))), policy) {}

  engine(detail::planned_model<Backend> planned, const Routing& policy)
      : any_engine(std::move(planned).load(
            &detail::make_storage<Storage>,
            [policy](Backend& device, const detail::window& rows, const detail::routed_layer& layer) {
              device.route(rows, layer, policy);
            })) {}

 private:
  /// Makes the memory plan set RAM aside as for the built-in policy that `Storage::kind` names, or as for
  /// `mmap` if there is no such member.
  static engine_options with_own_storage(engine_options options) {
    options.storage = storage_kind::mmap;
    if constexpr (requires { Storage::kind; }) options.storage = Storage::kind;
    return options;
  }
};

}  // namespace strata
