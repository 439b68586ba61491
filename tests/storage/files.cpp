// Packs, profiles, and the choice of a policy.

#include <doctest/doctest.h>

#include <chrono>
#include <random>

#include "strata/core/error.hpp"
#include "strata/core/sizes.hpp"
#include "strata/storage/choice.hpp"
#include "strata/storage/pack.hpp"
#include "strata/storage/profile.hpp"
#include "strata/storage/sample_experts.hpp"
#include "strata/storage/unbuffered.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

using namespace detail;
using doctest::Contains;

struct packed_sample {
  packed_sample() { write_pack(sample.catalogue(), folder.path(), {}); }

  void expect_refusal(const char* why) {
    expert_catalogue experts = sample.catalogue();
    CHECK_THROWS_WITH_AS(open_pack(path, experts), Contains(why), error);
    CHECK(files_of(experts) == files_of(sample.catalogue()));
  }

  scratch_folder folder;
  sample_experts sample{folder.path()};
  std::filesystem::path path = folder / pack_name;
};

/// The stored pack has two experts, of three matrices of 8 by 8 floats. Its model's bytes count up modulo
/// 251.
struct stored_pack {
  stored_pack() {
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(i % 251);
    write_file(folder / "pack", read_file(data_path("storage/experts-v1.bin")));
    write_model("model");
  }

  /// Writes a model file. All have the same size and modification time.
  void write_model(std::string_view name) const {
    write_file(folder / name, bytes);
    std::filesystem::last_write_time(
        folder / name, std::filesystem::last_write_time(folder / "pack") - std::chrono::hours(1));
  }

  bool opens_for(std::string_view model) {
    const file source(folder / model);
    constexpr weight_format f32 = weight_format::f32;
    expert_catalogue experts = {
        {{8, 8, 2, 1, f32, f32, f32},
         {{{&source, 0, 256, 256, 0}, {&source, 512, 256, 256, 256}, {&source, 1024, 256, 256, 512}}}}};
    try {
      open_pack(folder / "pack", experts,
                [&](std::string_view, std::uint64_t, std::uint64_t) { ++comparisons; });
    } catch (const error& problem) {
      CHECK(std::string_view(problem.what()).find("another model") != std::string_view::npos);
    }
    return experts[0].parts[2].offset_of(1) == 2 * 4096 + 512;
  }

  scratch_folder folder;
  std::string bytes = std::string(1536, '\0');
  int comparisons = 0;
};

/// A machine with a fast disk and `spare_gib` of spare RAM, for a model with 34 GiB of experts.
storage_facts machine_with(double spare_gib) {
  return {.experts = 34 * gib,
          .device_core = 3 * gib,
          .spare_ram = static_cast<std::uint64_t>(spare_gib * gib),
          .overhead = 256 * mib,
          .drive = {true, 2e9, 1e5}};
}

storage_kind selected(const storage_facts& facts) {
  return choose_storage(storage_kind::automatic, facts).kind;
}

}  // namespace

TEST_CASE_FIXTURE(packed_sample, "a pack gives the bytes of its source") {
  expert_catalogue experts = sample.catalogue();
  const auto pack = open_pack(path, experts);
  CHECK(files_of(experts) == std::vector<const file*>{pack.get()});
  const storage_context model = sample.context(0);
  storage::unbuffered storage({experts, model.pin, model.for_each, {}, total_bytes(experts) / 2, 4});
  for (int layer = 0; layer < sample_experts::layers; ++layer)
    for (int expert = 0; expert < sample_experts::count; ++expert)
      CHECK(sample.matches({layer, expert}, storage.take({layer, expert}, read_purpose::decode)));
}

TEST_CASE_FIXTURE(packed_sample, "a pack that is damaged, foreign or stale is refused") {
  const std::string whole = read_file(path);
  for (const auto& [at, why] : {std::pair{0, "not one of"},
                                {12, "another version"},
                                {23, "not one of"},
                                {24, "another model"},
                                {4096, "another model"}}) {
    std::string changed = whole;
    changed[at] ^= 4;
    write_file(path, changed);
    expect_refusal(why);
  }
  for (const std::size_t size : {std::size_t{30}, whole.size() - 1}) {
    write_file(path, whole.substr(0, size));
    expect_refusal("truncated");
  }
  write_file(path, whole);
  std::filesystem::last_write_time(path, std::filesystem::last_write_time(path) - std::chrono::hours(2));
  expect_refusal("older than the model");
}

TEST_CASE_FIXTURE(packed_sample, "a pack that was written from the model is never compared with it") {
  expert_catalogue experts = sample.catalogue();
  open_pack(path, experts,
            [](std::string_view task, std::uint64_t, std::uint64_t) { FAIL(std::string(task)); });
}

TEST_CASE_FIXTURE(stored_pack, "a pack of version 1 still opens, and is verified once") {
  CHECK(opens_for("model"));
  CHECK(comparisons == 1);
  CHECK(opens_for("model"));
  CHECK(comparisons == 1);
}

TEST_CASE_FIXTURE(stored_pack,
                  "a twin that differs in one byte does not use the pack, and is compared once") {
  CHECK(opens_for("model"));
  bytes[300] ^= 1;  // In the second expert's gate, which is not sampled.
  write_model("twin");
  CHECK_FALSE(opens_for("twin"));
  CHECK_FALSE(opens_for("twin"));
  CHECK(opens_for("model"));
  CHECK(comparisons == 2);
  std::filesystem::rename(folder / "twin", folder / "model");
  CHECK_FALSE(opens_for("model"));
}

TEST_CASE("a profile of version 1 still opens") {
  const scratch_folder folder;
  const expert_profile profile = read_profile(data_path("storage/v1.profile"), 3);
  REQUIRE(profile.size() == 2);
  CHECK(profile[1].tokens == 200);
  CHECK(profile[1].frequency == std::vector{0.0F, 0.125F, 0.875F});
  write_profile(folder / "new" / "profile", profile);
  CHECK(read_file(folder / "new" / "profile") == read_file(data_path("storage/v1.profile")));
}

TEST_CASE("a damaged profile is ignored, and another kind of file is refused") {
  const scratch_folder folder;
  const std::filesystem::path path = folder / "profile";
  const std::string whole = read_file(data_path("storage/v1.profile"));
  CHECK(read_profile(path, 3).empty());
  CHECK(read_profile(data_path("storage/v1.profile"), 4).empty());
  for (std::size_t size = 0; size < whole.size(); ++size) {
    write_file(path, whole.substr(0, size));
    CHECK(read_profile(path, 3).empty());
  }
  std::mt19937 random(5);
  for (int round = 0; round < 200; ++round) {
    std::string changed = whole;
    for (int i = 0; i < 2; ++i) changed[16 + random() % (whole.size() - 16)] = static_cast<char>(random());
    write_file(path, changed);
    for (const layer_profile& layer : read_profile(path, 3))
      for (const float frequency : layer.frequency) CHECK((frequency >= 0 && frequency <= 2));
  }
  write_file(path, "GGUF");
  CHECK_THROWS_WITH_AS(read_profile(path, 3), Contains("expert_profile"), error);
  write_file(path, whole.substr(0, 12) + '\2' + whole.substr(13));
  CHECK_THROWS_WITH_AS(read_profile(path, 3), Contains("version 2"), error);
}

TEST_CASE("auto chooses a policy by RAM, budget and drive") {
  CHECK(selected(machine_with(34)) == storage_kind::resident);
  CHECK(selected(machine_with(32)) == storage_kind::resident);
  CHECK(selected(machine_with(24)) == storage_kind::unbuffered);
  CHECK(selected(machine_with(0.1)) == storage_kind::mmap);

  storage_facts facts = machine_with(50);
  facts.budget = 19 * gib;
  CHECK(selected(facts) == storage_kind::cached_overlapped);
  facts.spare_ram = 20 * gib;
  CHECK(selected(facts) == storage_kind::unbuffered);

  facts = machine_with(24);
  facts.drive = {};
  CHECK(selected(facts) == storage_kind::mmap);
  facts = machine_with(24);
  facts.in_ram = true;
  CHECK(selected(facts) == storage_kind::mmap);
  facts = machine_with(50);
  facts.device_holds_all = true;
  CHECK(selected(facts) == storage_kind::mmap);
}

TEST_CASE("experts count as in RAM only if every shard that holds some is") {
  const scratch_folder folder;
  write_file(folder / "shard", "GGUF");
  const file first(folder / "shard"), second(folder / "shard"), third(folder / "shard");
  std::vector<layer_experts> layers(2);
  layers[0].parts = {{{&first}, {&first}, {&second}}};
  layers[1].parts = {{{&second}, {&second}, {&third}}};
  int probes = 0;
  CHECK(are_in_ram(layers, [&](const file& /*shard*/) { return ++probes > 0; }));
  CHECK(probes == 3);
  for (const file* cold : {&first, &second, &third})
    CHECK(!are_in_ram(layers, [&](const file& shard) { return &shard != cold; }));
}

TEST_CASE("no policy takes more than there is, or keeps more than its budget") {
  for (const storage_kind kind : {storage_kind::automatic, storage_kind::mmap, storage_kind::unbuffered,
                                  storage_kind::cached_overlapped, storage_kind::resident}) {
    for (const double spare : {0.25, 12.0, 33.9, 34.0, 34.1, 100.0}) {
      for (const std::uint64_t budget : {0 * gib, 19 * gib, 34 * gib - 1, 99 * gib}) {
        storage_facts facts = machine_with(spare);
        facts.budget = budget;
        const storage_choice choice = choose_storage(kind, facts);
        CHECK(choice.ram_bytes <= facts.spare_ram);
        CHECK(choice.budget <= budget);
      }
    }
  }
  CHECK_THROWS_WITH_AS(choose_storage(storage_kind::resident, machine_with(0.1)), Contains("ram_limit"),
                       error);
}

TEST_CASE("a slow load names its likely cause") {
  const drive_probe ssd{true, 2e9, 1e5};
  const auto names = [](const std::string& text, const char* cause) {
    return text.find(cause) != std::string::npos;
  };
  CHECK(diagnose_load(30 * gib, 18, ssd, true) == "");
  CHECK(diagnose_load(mib, 1, ssd, false) == "");
  CHECK(names(diagnose_load(30 * gib, 600, ssd, true), "priority"));
  CHECK(names(diagnose_load(30 * gib, 600, {}, false), "direct reads"));
  CHECK(names(diagnose_load(30 * gib, 300, {true, 1.1e8, 200}, false), "hard disk"));
  CHECK(names(diagnose_load(30 * gib, 100, ssd, false), "another program"));
}

}  // namespace strata::test
