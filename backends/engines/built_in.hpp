#pragma once

// Opens the engine whose built-in storage and routing policies `engine_options` names, on any back end.

#include "strata/engine.hpp"
#include "strata/runtime/plan/speed_model.hpp"
#include "strata/storage/cached_overlapped.hpp"
#include "strata/storage/unbuffered.hpp"

namespace strata::detail {

template <storage_policy Storage, backend Backend>
any_engine open_with_storage(planned_model<Backend> planned) {
  if (const auto policy = planned.options.routing)
    return engine<Storage, routing::tunable, Backend>(std::move(planned), *policy);
  return engine<Storage, routing::exact, Backend>(std::move(planned), {});
}

/// `experts` is null, except for a replica, which shares another engine's experts in RAM.
template <backend Backend>
any_engine open_on(const std::filesystem::path& model, const engine_options& options,
                   const std::shared_ptr<expert_store>& experts) {
  planned_model<Backend> planned(model, options, experts);
  switch (planned.plan.store.storage) {
    case storage_kind::resident:
      return open_with_storage<storage::resident>(std::move(planned));
    case storage_kind::unbuffered:
      return open_with_storage<storage::unbuffered>(std::move(planned));
    case storage_kind::cached_overlapped:
      return open_with_storage<storage::cached_overlapped>(std::move(planned));
    default:
      return open_with_storage<storage::mmap>(std::move(planned));
  }
}

template <backend Backend>
machine_survey survey_on(const std::filesystem::path& model, const engine_options& options, bool measures) {
  planned_model<Backend> planned(model, options);
  return {std::move(planned.plan), measures ? measure_bandwidths(planned.first_device()) : bandwidths{}};
}

}  // namespace strata::detail
