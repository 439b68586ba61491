// Tests of the storage policies through a whole engine.

#include <doctest/doctest.h>

#include "engine/goldens.hpp"
#include "strata/core/error.hpp"
#include "strata/runtime/model_runner.hpp"
#include "strata/storage/pack.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

using doctest::Contains;

/// Alternates decode and prefill, so that each runs with what the other left in the VRAM and RAM caches.
logit_rows mixed_work(any_engine& engine, const golden& model) {
  logit_rows all;
  for (const auto& [path, count] :
       {std::pair{logits_path::decode, 12}, {logits_path::prompt, 70}, {logits_path::decode, 12}}) {
    const logit_rows rows = logits_of(engine, std::span(model.tokens).first(count), path);
    all.insert(all.end(), rows.begin(), rows.end());
  }
  return all;
}

struct copied_model {
  copied_model() { write_file(path, read_file(model.model)); }

  engine_options short_of_ram(storage_kind storage, int percent) const {
    engine_options options = test_options();
    options.storage = storage;
    options.ram_budget = plan.expert_bytes * percent / 100;
    options.expert_cache = plan.experts / 2;
    return options;
  }

  const golden& model = golden_named("qwen4exp");
  scratch_folder folder;
  std::filesystem::path path = folder / "model.gguf";
  any_engine ample = open_engine(model.model, test_options());
  const detail::engine_plan& plan = ample.detail_runner().plan();
  logit_rows expected = mixed_work(ample, model);
};

constexpr storage_kind all_policies[] = {storage_kind::mmap, storage_kind::unbuffered,
                                         storage_kind::cached_overlapped, storage_kind::resident};

/// Counts the warnings, except the one about the pinning limit, which the emulated Windows driver causes.
std::ptrdiff_t warnings_about_files(const any_engine& engine) {
  return std::ranges::count_if(engine.warnings(), [](const std::string& text) {
    return !text.starts_with("the driver would pin only");
  });
}

}  // namespace

TEST_CASE_FIXTURE(copied_model, "no storage policy changes a bit, at any budget") {
  int variant = 0;
  for (const storage_kind storage : all_policies) {
    for (const int percent : {0, 20, 60, 90, 100}) {
      for (const int slots : {0, plan.experts / 2}) {
        engine_options options = short_of_ram(storage, percent);
        options.expert_cache = slots;
        options.prompt_chunk = ++variant % 3 == 0 ? 0 : 16;
        options.ngram_io = variant % 4 < 2 ? table_io::direct : table_io::mapped;
        if (variant % 7 == 0) options.pcie_fraction = 0.5;
        INFO(detail::name_of(storage), " at ", percent, "%, variant ", variant);
        any_engine engine = open_engine(path, options);
        CHECK(first_difference(expected, mixed_work(engine, model)) == -1);
      }
    }
  }
}

TEST_CASE_FIXTURE(copied_model, "the stages of a split share one storage") {
  engine_options options = short_of_ram(storage_kind::unbuffered, 30);
  options.layer_split = {2};
  any_engine engine = open_engine(path, options);
  CHECK(first_difference(expected, mixed_work(engine, model)) == -1);
}

TEST_CASE_FIXTURE(copied_model,
                  "prefill reads each expert at most once, and for one token only the selected ones") {
  // In a pack, an expert is one read of whole blocks.
  const std::uint64_t pack_bytes = detail::write_pack(plan.model.experts, folder.path(), {});
  const std::size_t largest =
      detail::round_up(detail::largest_expert(plan.model.experts), detail::direct_alignment);
  for (const int slots : {0, 4}) {
    engine_options options = short_of_ram(storage_kind::unbuffered, 0);
    options.expert_cache = slots;
    options.prompt_chunk = 8;
    any_engine engine = open_engine(path, options);
    CHECK(warnings_about_files(engine) == 0);
    engine_counters counters;
    logits_of(engine, std::span(model.tokens).first(1), logits_path::prompt, &counters);
    CHECK(counters.prompt.drive_bytes <= counters.prompt.total() * largest);
    logits_of(engine, model.tokens, logits_path::prompt, &counters);
    // A whole layer takes several reads, and two reads may overlap by one block.
    CHECK(counters.prompt.drive_bytes < pack_bytes + plan.model.experts.size() * detail::direct_alignment);
    if (plan.store.drive.direct) CHECK(counters.prompt.drive_bytes > pack_bytes / 4);
    CHECK(first_difference(expected, mixed_work(engine, model)) == -1);
  }
}

TEST_CASE_FIXTURE(copied_model, "a very long prefill reads whole layers from disk once, and changes no bit") {
  const std::uint64_t pack_bytes = detail::write_pack(plan.model.experts, folder.path(), {});
  const detail::expert_shape& shape = plan.model.shape.experts;
  const std::vector<token_id> tokens(160 * shape.count / shape.top_k + 1, model.tokens.front());
  engine_options options = short_of_ram(storage_kind::unbuffered, 0);
  options.expert_cache = 4;
  options.prompt_chunk = 128;
  options.max_context = static_cast<int>(tokens.size()) + 1;
  any_engine engine = open_engine(path, options);
  engine_counters counters;
  const logit_rows rows = logits_of(engine, tokens, logits_path::prompt, &counters);
  CHECK(counters.prompt.drive_bytes < pack_bytes + plan.model.experts.size() * detail::direct_alignment);

  options.storage = storage_kind::resident;
  options.ram_budget.reset();
  any_engine resident = open_engine(path, options);
  CHECK(first_difference(logits_of(resident, tokens, logits_path::prompt), rows) == -1);
}

TEST_CASE_FIXTURE(copied_model, "an invalid expert pack is ignored with a warning") {
  write_file(folder / detail::pack_name, std::string(5000, 'x'));
  any_engine engine = open_engine(path, short_of_ram(storage_kind::unbuffered, 50));
  CHECK(warnings_about_files(engine) == 1);
  CHECK_THROWS_WITH_AS(detail::write_pack(plan.model.experts, folder.path(), {}),
                       Contains("is there already"), error);
  CHECK(first_difference(expected, mixed_work(engine, model)) == -1);
}

TEST_CASE_FIXTURE(copied_model, "a profile that cannot be written gets a warning") {
  engine_options options = test_options();
  options.expert_profile = path / "model.profile";
  CHECK(warnings_about_files(open_engine(path, options)) == 1);
}

TEST_CASE_FIXTURE(copied_model, "a saved profile puts the hot experts in place for the next start") {
  engine_options options = short_of_ram(storage_kind::unbuffered, 20);
  options.expert_profile = folder / "hot" / "model.profile";
  options.look_ahead = false;
  const auto hits_on_first_token = [&] {
    any_engine engine = open_engine(path, options);
    engine_counters counters;
    logits_of(engine, std::span(model.tokens).first(1), logits_path::decode, &counters);
    return counters.decode;
  };
  const pick_counts cold = hits_on_first_token();
  const pick_counts warm = hits_on_first_token();
  CHECK(cold.cache < cold.total());
  CHECK(warm.cache == warm.total());
}

TEST_CASE_FIXTURE(copied_model,
                  "under any policy, a truncated file fails the request with an error that names it") {
  for (const storage_kind storage : all_policies) {
    write_file(path, read_file(model.model));
    any_engine engine = open_engine(path, short_of_ram(storage, 20));
    std::uint64_t first_expert = UINT64_MAX;
    for (const detail::expert_part& part : plan.model.experts.back().parts)
      first_expert = std::min(first_expert, part.first);
    std::error_code refused;  // Windows refuses to truncate a file that is in use.
    std::filesystem::resize_file(path, first_expert, refused);
    if (refused) {
      CHECK(first_difference(expected, mixed_work(engine, model)) == -1);
    } else {
      CHECK_THROWS_WITH_AS(mixed_work(engine, model), Contains("model.gguf"), error);
    }
  }
}

}  // namespace strata::test
