#pragma once

#include <mutex>
#include <string>

#include "strata/generate/memory_plan.hpp"
#include "strata/storage/concept.hpp"

namespace strata::detail {

/// The RAM that a program takes beside its plan: its code, its tokenizer and the CPU kernels' scratch.
inline constexpr std::uint64_t process_reserve = std::uint64_t{128} << 20;

/// How experts will reach RAM.
struct supply_plan {
  storage_kind storage = storage_kind::mmap;
  std::string reason;
  std::uint64_t available_ram = 0;  ///< To the whole engine.
  std::uint64_t ram_bytes = 0;      ///< That storage takes of it.
};

/// `engine` holds the sums over all stages. Throws, naming the setting to change, if RAM is too short.
supply_plan plan_supply(const model_description& model, const engine_options& options,
                        const memory_plan& engine, std::uint64_t available_ram);

std::string_view name_of(storage_kind storage);

/// The one storage that all stages and replicas of a model share.
class expert_supply {
 public:
  /// The context's functions are called only while this is constructed.
  expert_supply(model_description model, supply_plan plan, storage_factory make,
                decltype(storage_context::pin) pin, decltype(storage_context::for_each) for_each,
                const engine_options& options);

  const supply_plan& plan() const { return plan_; }

  /// The storage as a stage sees it, whose first layer of experts is `first_bank`. Each may be used by a
  /// thread of its own, and must go before this does.
  std::unique_ptr<any_storage> view_from(int first_bank);

 private:
  class view;

  model_description model_;
  supply_plan plan_;
  storage_context context_;
  std::mutex turn_;
  std::unique_ptr<any_storage> storage_;
};

}  // namespace strata::detail
