// The doctor's estimates and advice, for machines that the tests describe.

#include "strata/doctor/advice.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "doctor/text.hpp"
#include "strata/core/sizes.hpp"
#include "strata/doctor/first_run.hpp"

namespace strata::detail::doctor {
namespace {

using app::describe_advice;
using app::serve_command;

/// RTX 5070, Ryzen 5 7600 and 64 GB: the PC that most of Flash-Next's published speeds come from.
machine gaming_pc() {
  return {.backend = "cuda",
          .cards = {{card_maker::nvidia, "RTX 5070", "580.65.06", 12227 * mib, 5, 16, 120}},
          .cores = 6,
          .isa = instruction_set::avx512,
          .ram = 62 * gib,
          .available_ram = 58 * gib,
          .ram_rate = 55e9,
          .models = {"/models", drive_kind::nvme, 900 * gib}};
}

machine with_ram(machine pc, int gibibytes) {
  pc.ram = gibibytes * gib;
  pc.available_ram = pc.ram - 2 * gib;
  return pc;
}

check check_of(const machine& pc, std::string_view subject) {
  const advice given = advise(pc);
  const auto found = std::ranges::find(given.checks, subject, &check::subject);
  REQUIRE(found != given.checks.end());
  return *found;
}

bool says(const machine& pc, std::string_view subject, verdict result, std::string_view remedy) {
  const check found = check_of(pc, subject);
  return found.result == result && found.remedy.find(remedy) != std::string::npos;
}

std::string choice_for(const machine& pc) {
  const advice given = advise(pc);
  return given.choice ? std::string(given.choice->file.quant) : "none";
}

TEST_CASE("a gaming PC with 64 GB passes every check and gets the best file") {
  const advice given = advise(gaming_pc());
  for (const check& each : given.checks) CHECK_MESSAGE(each.result == verdict::fine, each.subject);
  CHECK(given.limit == bottleneck::card);
  CHECK(serve_command(gaming_pc(), given) ==
        "strata-server hf:ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF:IQ3_S");
  const std::string text = describe_advice(gaming_pc(), given);
  CHECK(text.find("IQ3_S suits this PC: a download of 86 GB, and an estimated ") != std::string::npos);
}

TEST_CASE("the estimates span the speeds that Niko1221/Strata publishes") {
  const double published[] = {93, 79, 62, 53};
  const advice given = advise(gaming_pc());
  for (std::size_t i = 0; i < std::size(published); ++i) {
    CHECK(given.estimates[i].slowest() < published[i]);
    CHECK(given.estimates[i].fastest() > published[i]);
  }
}

TEST_CASE("less RAM gets a smaller file") {
  CHECK(choice_for(with_ram(gaming_pc(), 47)) == "IQ3_XXS");
  CHECK(choice_for(with_ram(gaming_pc(), 40)) == "IQ2_XS");
  CHECK(choice_for(with_ram(gaming_pc(), 31)) == "Q2_0");
  CHECK(advise(with_ram(gaming_pc(), 15)).limit == bottleneck::ram);
  CHECK(choice_for(with_ram(gaming_pc(), 4)) == "none");
  const machine cramped = with_ram(gaming_pc(), 4);
  CHECK(serve_command(cramped, advise(cramped)).find("granite") != std::string::npos);
}

TEST_CASE("a first run proposes what this build can run and the drive can hold, and always the small model") {
  machine pc = gaming_pc();
  CHECK(models_to_offer(pc).front().spec.ends_with(":IQ3_S"));
  CHECK(models_to_offer(pc).back().spec == small_model);
  SUBCASE("a build for the other vendor's GPUs") {
    pc.backend = "hip";
    CHECK(models_to_offer(pc).front().spec.ends_with(":Q2_0"));
    pc.cores = 2;
    CHECK(models_to_offer(pc).front().spec == small_model);
    CHECK(models_to_offer(pc).back().description.ends_with("slow on this PC"));
  }
  SUBCASE("a full drive") {
    pc.models.free_bytes = 20 * gib;
    CHECK(models_to_offer(pc).size() == 1);
    pc.downloaded = {"Q2_0"};
    CHECK(models_to_offer(pc).front().description == "Flash-Next Q2_0, which is downloaded already");
  }
}

TEST_CASE("a PC with 32 GB is also offered the Coder") {
  const std::string coder = "hf:ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-Coder-GGUF:IQ1_M";
  machine pc = with_ram(gaming_pc(), 31);
  const std::string text = describe_advice(pc, advise(pc));
  CHECK(text.find("a download of 60 GB") != std::string::npos);
  CHECK(text.ends_with("strata-server " + coder + '\n'));
  REQUIRE(models_to_offer(pc).size() == 3);
  CHECK(models_to_offer(pc)[1].spec == coder);
  for (const int ram : {15, 47}) CHECK(!advise(with_ram(pc, ram)).coder);
  pc.models.free_bytes = 50'000'000'000;
  CHECK(!advise(pc).coder);
}

TEST_CASE("a GPU that holds every expert needs little RAM") {
  machine pc = with_ram(gaming_pc(), 16);
  pc.cards[0].vram = 96 * gib;
  CHECK(choice_for(pc) == "IQ3_S");
  CHECK(check_of(pc, "RAM").result == verdict::fine);
}

TEST_CASE("an unusable GPU gets a remedy, and the estimate is for the CPU instead") {
  machine pc = gaming_pc();
  graphics_card& card = pc.cards[0];
  const char* remedy = "";
  SUBCASE("no driver") { card.driver = "", remedy = "install NVIDIA's driver"; }
  SUBCASE("an old driver") { card.driver = "515.43", remedy = "525 or later"; }
  SUBCASE("a driver too old for CUDA 13") {
    pc.least_nvidia_driver = 580, card.driver = "576.02", remedy = "580 or";
  }
  SUBCASE("a GTX 1080") { card.capability = 61, remedy = "RTX 20"; }
  SUBCASE("4 GB") { card.vram = 4 * gib, remedy = "8 GB"; }
  SUBCASE("a Radeon in a container") {
    card = {card_maker::amd, "Radeon", "", 16 * gib}, remedy = "/dev/kfd";
  }
  SUBCASE("an Arc in a container") { card = {card_maker::intel, "Arc", "", 16 * gib}, remedy = "/dev/dri"; }
  SUBCASE("an Arc without resizable BAR") {
    card = {.maker = card_maker::intel, .driver = "xe", .has_small_bar = true}, remedy = "Resizable BAR";
  }
  CHECK(says(pc, "Card", verdict::problem, remedy));
  CHECK(advise(pc).limit == bottleneck::cpu);
  CHECK(serve_command(pc, advise(pc)).ends_with("Q2_0 --device cpu"));
}

TEST_CASE("integrated graphics do not hide a usable GPU") {
  machine pc = gaming_pc();
  pc.cards.insert(pc.cards.begin(), {card_maker::amd, "Raphael", "amdgpu", 512 * mib, 4, 16});
  CHECK(check_of(pc, "Card").result == verdict::fine);
  CHECK(check_of(pc, "PCIe").found.starts_with("5.0 x16"));
}

TEST_CASE("each weak part gets a remedy") {
  machine pc = gaming_pc();
  SUBCASE("a build for another back end") {
    pc.backend = "cpu";
    CHECK(says(pc, "Build", verdict::problem, "preset cuda"));
    pc.cards[0].maker = card_maker::amd;
    CHECK(says(pc, "Build", verdict::problem, "preset hip"));
    pc.cards[0].maker = card_maker::intel;
    CHECK(says(pc, "Build", verdict::problem, "; build the preset sycl"));
  }
  SUBCASE("a chipset's slot, beside an old CPU") {
    pc.cards[0].generation = 3;
    pc.cards[0].lanes = 4;
    pc.isa = instruction_set::avx;
    pc.cores = 4;
    CHECK(says(pc, "PCIe", verdict::warning, "slot"));
    CHECK(says(pc, "CPU", verdict::warning, "AVX2"));
    CHECK(advise(pc).limit == bottleneck::vram);
  }
  SUBCASE("RAM that other programs use") {
    pc.available_ram = 30 * gib;
    CHECK(says(pc, "RAM", verdict::warning, "close some"));
  }
  SUBCASE("Windows with no page file") {
    pc.commit_left = 55 * gib;
    CHECK(says(pc, "Commit", verdict::warning, "page file"));
    pc.commit_left = 90 * gib;
    CHECK(check_of(pc, "Commit").result == verdict::fine);
  }
  SUBCASE("a hard disk") {
    pc.models.kind = drive_kind::hard_disk;
    CHECK(says(pc, "Drive", verdict::problem, "SSD"));
  }
  SUBCASE("a SATA SSD, which matters only when RAM is short") {
    pc.models.kind = drive_kind::ssd;
    CHECK(check_of(pc, "Drive").result == verdict::fine);
    CHECK(says(with_ram(pc, 31), "Drive", verdict::warning, "NVMe"));
  }
}

TEST_CASE("the disk must have room for the file, unless it is downloaded already") {
  machine pc = gaming_pc();
  pc.models.free_bytes = 70'000'000'000;
  CHECK(choice_for(pc) == "IQ2_XS");
  pc.models.free_bytes = 10 * gib;
  CHECK(says(pc, "Drive", verdict::problem, "Q2_0 needs 68 GB"));
  pc.downloaded = {"IQ3_XXS"};
  CHECK(choice_for(pc) == "IQ3_XXS");
  CHECK(check_of(pc, "Drive").result == verdict::fine);
}

TEST_CASE("on any machine the estimates are finite, and a better part never lowers them") {
  std::mt19937 random(8);
  const auto up_to = [&](int most) { return static_cast<int>(random() % (most + 1)); };
  for (int round = 0; round < 500; ++round) {
    machine pc = with_ram(gaming_pc(), 2 + up_to(200));
    pc.cards[0] = {card_maker::nvidia, "", "580", up_to(100) * gib, up_to(6), up_to(16), 86};
    pc.cores = 1 + up_to(63);
    pc.isa = static_cast<instruction_set>(up_to(3));
    pc.ram_rate = 1e9 * up_to(100);
    pc.models.kind = static_cast<drive_kind>(up_to(4));
    machine better = with_ram(pc, 8 + static_cast<int>(pc.ram / gib));
    better.cores += up_to(4);
    if (best_card(pc) != nullptr) better.cards[0].vram += up_to(8) * gib;
    for (const flash_next_file& file : flash_next_files) {
      const double rate = estimate_for(pc, file).fastest();
      REQUIRE((std::isfinite(rate) && rate > 0));
      REQUIRE(estimate_for(better, file).fastest() >= rate);
    }
  }
}

TEST_CASE("nvidia-smi's output is parsed despite error lines and missing fields") {
  const auto cards = read_nvidia_cards(
      "580.65.06, 12.0, 12227, 5, 16, NVIDIA GeForce RTX 5070\r\n"
      "Unable to determine the device handle for GPU1: 0000:02:00.0: Unknown Error\n"
      "580.65.06, 8.6, 6144, [N/A], [N/A], NVIDIA GeForce RTX 3060 Laptop GPU\n");
  REQUIRE(cards.size() == 2);
  CHECK(cards[0].name == "NVIDIA GeForce RTX 5070");
  CHECK(cards[0].vram == 12227 * mib);
  CHECK(cards[0].capability == 120);
  CHECK(pcie_rate(cards[0]) == doctest::Approx(51e9).epsilon(0.1));
  CHECK(cards[1].capability == 86);
  CHECK(pcie_rate(cards[1]) == 0);
}

}  // namespace
}  // namespace strata::detail::doctor
