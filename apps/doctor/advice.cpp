#include "doctor/advice.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "strata/core/sizes.hpp"
#include "strata/core/wording.hpp"

namespace strata::app::doctor {
namespace {

using detail::format_bytes;
using detail::gib;

constexpr double brisk_tokens = 20;    // A second, at the slow end of an estimate.
constexpr double bearable_tokens = 2;  // At the fast end.
constexpr double narrow_pcie_rate = 10e9;
constexpr double slow_drive_rate = 1e9;
constexpr double commit_reserve = 4.0 * gib;

std::string size_of(double bytes) { return format_bytes(static_cast<std::uint64_t>(bytes)); }

/// Fine unless there is a `remedy`.
check judged(std::string subject, std::string found, verdict otherwise, std::string remedy) {
  return {std::move(subject), std::move(found), remedy.empty() ? verdict::fine : otherwise,
          std::move(remedy)};
}

check check_card(const graphics_card& card, const machine& pc) {
  std::string found = card.name;
  if (card.vram > 0) found += ", " + format_bytes(card.vram);
  if (!card.driver.empty()) found += ", driver " + card.driver;
  // Beside a good card, the processor's own graphics are no fault.
  if (best_card(pc) != nullptr && !fault_of(card, pc).empty()) return {"Card", found + "; not used"};
  return judged("Card", found, verdict::problem, fault_of(card, pc));
}

check check_link(const graphics_card& card) {
  const double rate = pcie_rate(card);
  if (rate == 0) return {"PCIe", "the system does not say"};
  return judged(
      "PCIe", fmt::format("{}.0 x{}, about {:.0f} GB/s", card.generation, card.lanes, rate / 1e9),
      verdict::warning,
      rate < narrow_pcie_rate
          ? "prompts will be slow, since every expert crosses it; use the slot nearest the CPU, with no riser"
          : "");
}

check check_build(const graphics_card& card, const machine& pc) {
  const std::string_view needed = backend_for(card);
  return judged("Build", pc.backend, verdict::problem,
                pc.backend == needed ? ""
                                     : fmt::format("it cannot use the card, which the speeds below count on; "
                                                   "take the {0} download, or build the preset {0}",
                                                   needed));
}

check check_cpu(const machine& pc) {
  const std::string found = fmt::format("{}{}{}, {}", pc.processor, pc.processor.empty() ? "" : ", ",
                                        detail::format_count(pc.cores, "core"), strata::name_of(pc.isa));
  return judged(
      "CPU", found, verdict::warning,
      pc.isa < instruction_set::avx2
          ? "without AVX2 its experts are slow; in a virtual machine, pass the host's CPU type through"
          : "");
}

/// What the engine will want to keep in RAM.
double ram_wanted(const estimate& chosen) {
  return chosen.vram_share < 1 ? chosen.ram_share * chosen.file.experts : 0;
}

check check_ram(const machine& pc, const estimate& chosen) {
  std::string found =
      fmt::format("{}, of which {} is available", format_bytes(pc.ram), format_bytes(pc.available_ram));
  if (pc.ram_rate > 0) found += fmt::format("; reads {:.0f} GB/s", pc.ram_rate / 1e9);
  const double lacking = ram_wanted(chosen) - static_cast<double>(pc.available_ram);
  return judged(
      "RAM", found, verdict::warning,
      lacking > 0 ? fmt::format("other programs hold {} that the experts need; close some", size_of(lacking))
                  : "");
}

check check_commit(const machine& pc, const estimate& chosen) {
  if (!pc.commit_left) return {"Commit", "no limit"};
  // Windows sets commit aside for what is in VRAM too.
  const graphics_card* card = best_card(pc);
  const double lacking = ram_wanted(chosen) + (card != nullptr ? static_cast<double>(card->vram) : 0) +
                         commit_reserve - static_cast<double>(*pc.commit_left);
  return judged("Commit", format_bytes(*pc.commit_left) + " left", verdict::warning,
                lacking > 0 ? fmt::format("it keeps experts out of RAM; add {} to the page file or swap",
                                          size_of(lacking))
                            : "");
}

check check_drive(const machine& pc, const estimate& chosen) {
  constexpr std::string_view kinds[] = {"a drive of unknown kind", "an NVMe SSD", "a SATA or USB SSD",
                                        "a hard disk", "a network share"};
  const drive& models = pc.models;
  std::string found = fmt::format("{} is on {}", models.folder, kinds[static_cast<int>(models.kind)]);
  if (models.free_bytes)
    found += fmt::format(" with {:.0f} GB free", static_cast<double>(*models.free_bytes) / 1e9);
  if (models.measured_rate > 0) found += fmt::format("; reads {:.2f} GB/s", models.measured_rate / 1e9);

  if (!has_room_for(pc, chosen.file))
    return {"Drive", found, verdict::problem,
            fmt::format("{} needs {:.0f} GB; free some space, or set HF_HOME to another drive",
                        chosen.file.quant, chosen.file.download() / 1e9)};
  if (models.kind == drive_kind::hard_disk || models.kind == drive_kind::network)
    return {"Drive", found, verdict::problem,
            "every token reads from it at random; set HF_HOME to an SSD in this PC"};
  return judged("Drive", found, verdict::warning,
                !chosen.fits() && read_rate(models) < slow_drive_rate
                    ? "the experts that RAM cannot hold will come slowly; set HF_HOME to an NVMe SSD"
                    : "");
}

std::vector<check> checks_of(const machine& pc, const estimate& chosen) {
  std::vector<check> checks;
  checks.reserve(pc.cards.size());
  for (const graphics_card& card : pc.cards) checks.push_back(check_card(card, pc));
  if (pc.cards.empty()) checks.push_back({"Card", "none", verdict::warning, "the CPU will do all the work"});
  if (const graphics_card* card = best_card(pc))
    checks.insert(checks.end(), {check_link(*card), check_build(*card, pc)});
  checks.insert(checks.end(),
                {check_cpu(pc), check_ram(pc, chosen), check_commit(pc, chosen), check_drive(pc, chosen)});
  return checks;
}

bottleneck limit_of(const estimate& chosen) {
  // A wait for the drive is named early, since more RAM is the cheapest cure there is.
  if (2 * chosen.drive_seconds > chosen.card_seconds + chosen.host_seconds) return bottleneck::ram;
  if (chosen.card_seconds == 0) return bottleneck::cpu;
  return chosen.host_seconds > chosen.card_seconds ? bottleneck::vram : bottleneck::card;
}

std::string in_words(bottleneck limit, const estimate& chosen) {
  switch (limit) {
    case bottleneck::ram:
      return fmt::format("its RAM, which holds {:.0f}% of the experts, so that the drive must serve the rest",
                         100 * chosen.ram_share);
    case bottleneck::cpu:
      return "its CPU, which must read 4 GB of dense weights for each token; a card of 8 GB would take that "
             "over";
    case bottleneck::vram:
      return fmt::format(
          "its VRAM, which holds {:.0f}% of the experts, so that the card waits for the CPU and PCIe",
          100 * chosen.vram_share);
    default:
      return "the speed of its card; the other parts keep up";
  }
}

}  // namespace

std::string_view backend_for(const graphics_card& card) {
  return card.maker == card_maker::nvidia ? "cuda" : "hip";
}

bool has_room_for(const machine& pc, const flash_next_file& file) {
  return pc.downloaded.contains(file.quant) || !pc.models.free_bytes ||
         file.download() <= static_cast<double>(*pc.models.free_bytes);
}

advice advise(const machine& pc) {
  advice given;
  for (const flash_next_file& file : flash_next_files) given.estimates.push_back(estimate_for(pc, file));
  estimate chosen = given.estimates.front();
  for (const estimate& better : given.estimates)
    if (better.fits() && better.slowest() >= brisk_tokens && has_room_for(pc, better.file)) chosen = better;

  const bool runs = ram_for_experts(pc, chosen.file) > 0 && chosen.fastest() >= bearable_tokens;
  if (runs) given.choice = chosen;
  given.checks = checks_of(pc, chosen);
  given.limit = limit_of(chosen);
  given.limit_in_words = in_words(given.limit, chosen);
  given.command = fmt::format("strata-server {}{}", runs ? spec_of(chosen.file) : std::string(small_model),
                              runs && best_card(pc) == nullptr && pc.backend != "cpu" ? " --device cpu" : "");
  return given;
}

std::string_view name_of(verdict result) {
  constexpr std::string_view names[] = {"ok", "warning", "problem"};
  return names[static_cast<int>(result)];
}

std::string_view name_of(bottleneck limit) {
  constexpr std::string_view names[] = {"card", "vram", "cpu", "ram"};
  return names[static_cast<int>(limit)];
}

}  // namespace strata::app::doctor
