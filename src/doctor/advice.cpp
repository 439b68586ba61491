#include "strata/doctor/advice.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "strata/core/sizes.hpp"
#include "strata/core/wording.hpp"

namespace strata::detail::doctor {
namespace {

// In tokens a second. A larger file is recommended only if the slow end of its estimate reaches the first,
// and no file at all unless the fast end reaches the second.
constexpr double comfortable_speed = 20;
constexpr double least_usable_speed = 2;
constexpr double narrow_pcie_rate = 10e9;
constexpr double slow_drive_rate = 1e9;
constexpr double commit_reserve = 4.0 * gib;

std::string size_of(double bytes) { return format_bytes(static_cast<std::uint64_t>(bytes)); }

/// The verdict is `fine` if `remedy` is empty, and `otherwise` if it is not.
check make_check(std::string subject, std::string found, verdict otherwise, std::string remedy) {
  return {std::move(subject), std::move(found), remedy.empty() ? verdict::fine : otherwise,
          std::move(remedy)};
}

check check_card(const graphics_card& card, const machine& pc) {
  std::string found = card.name;
  if (card.vram > 0) found += ", " + format_bytes(card.vram);
  if (!card.driver.empty()) found += ", driver " + card.driver;
  // An unusable GPU, such as integrated graphics, is no problem if there is also a usable one.
  if (best_card(pc) != nullptr && !fault_of(card, pc).empty()) return {"Card", found + "; not used"};
  return make_check("Card", found, verdict::problem, fault_of(card, pc));
}

check check_pcie(const graphics_card& card) {
  const double rate = pcie_rate(card);
  if (rate == 0) return {"PCIe", "the system does not say"};
  return make_check("PCIe",
                    fmt::format("{}.0 x{}, about {:.0f} GB/s", card.generation, card.lanes, rate / 1e9),
                    verdict::warning,
                    rate < narrow_pcie_rate ? "prefill will be slow, since it copies every expert to the "
                                              "GPU; use the slot nearest the CPU, with no riser"
                                            : "");
}

check check_build(const graphics_card& card, const machine& pc) {
  const std::string_view needed = backend_for(card);
  if (pc.backend == needed) return {"Build", pc.backend};
  const std::string download =
      card.maker == card_maker::intel ? "" : fmt::format("take the {} download, or ", needed);
  return {"Build", pc.backend, verdict::problem,
          fmt::format("it cannot use the GPU, which the speeds below assume; {}build the preset {}", download,
                      needed)};
}

check check_cpu(const machine& pc) {
  const std::string found = fmt::format("{}{}{}, {}", pc.processor, pc.processor.empty() ? "" : ", ",
                                        format_count(pc.cores, "core"), strata::name_of(pc.isa));
  return make_check(
      "CPU", found, verdict::warning,
      pc.isa < instruction_set::avx2
          ? "without AVX2, experts run slowly on it; in a virtual machine, pass the host's CPU type through"
          : "");
}

/// The bytes of experts that the engine will keep in RAM, which is none if all of them fit in VRAM.
double ram_wanted(const estimate& chosen) {
  return chosen.vram_share < 1 ? chosen.ram_share * chosen.file.experts : 0;
}

check check_ram(const machine& pc, const estimate& chosen) {
  std::string found =
      fmt::format("{}, of which {} is available", format_bytes(pc.ram), format_bytes(pc.available_ram));
  if (pc.ram_rate > 0) found += fmt::format("; reads {:.0f} GB/s", pc.ram_rate / 1e9);
  const double lacking = ram_wanted(chosen) - static_cast<double>(pc.available_ram);
  return make_check(
      "RAM", found, verdict::warning,
      lacking > 0 ? fmt::format("other programs hold {} that the experts need; close some", size_of(lacking))
                  : "");
}

check check_commit(const machine& pc, const estimate& chosen) {
  if (!pc.commit_left) return {"Commit", "no limit"};
  // Windows also counts VRAM allocations against the commit limit.
  const graphics_card* card = best_card(pc);
  const double lacking = ram_wanted(chosen) + (card != nullptr ? static_cast<double>(card->vram) : 0) +
                         commit_reserve - static_cast<double>(*pc.commit_left);
  return make_check("Commit", format_bytes(*pc.commit_left) + " left", verdict::warning,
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
  return make_check("Drive", found, verdict::warning,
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
    checks.insert(checks.end(), {check_pcie(*card), check_build(*card, pc)});
  checks.insert(checks.end(),
                {check_cpu(pc), check_ram(pc, chosen), check_commit(pc, chosen), check_drive(pc, chosen)});
  return checks;
}

bottleneck limit_of(const estimate& chosen) {
  // RAM is blamed as soon as disk waits are a third of a token's time, since more RAM is the cheapest
  // upgrade.
  if (2 * chosen.seconds.disk > chosen.seconds.device + chosen.seconds.misses) return bottleneck::ram;
  if (chosen.seconds.device == 0) return bottleneck::cpu;
  return chosen.seconds.misses > chosen.seconds.device ? bottleneck::vram : bottleneck::card;
}

std::string in_words(bottleneck limit, const estimate& chosen) {
  switch (limit) {
    case bottleneck::ram:
      return fmt::format("its RAM, which holds {:.0f}% of the experts, so that the rest are read from disk",
                         100 * chosen.ram_share);
    case bottleneck::cpu:
      return "its CPU, which must read 4 GB of dense weights for each token; a GPU with 8 GB would take that "
             "over";
    case bottleneck::vram:
      return fmt::format(
          "its VRAM, which holds {:.0f}% of the experts, so that the GPU waits for the CPU and PCIe",
          100 * chosen.vram_share);
    default:
      return "the speed of its GPU; the other parts keep up";
  }
}

}  // namespace

std::string_view backend_for(const graphics_card& card) {
  if (card.maker == card_maker::intel) return "sycl";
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
    if (better.fits() && better.slowest() >= comfortable_speed && has_room_for(pc, better.file))
      chosen = better;

  const bool runs = ram_for_experts(pc, chosen.file) > 0 && chosen.fastest() >= least_usable_speed;
  if (runs) given.choice = chosen;
  const auto is_held = [](const estimate& each) { return each.ram_share == 1 || each.vram_share == 1; };
  if (const estimate coder = estimate_for(pc, flash_next_coder);
      is_held(coder) && !is_held(given.estimates.front()) && coder.fastest() >= least_usable_speed &&
      has_room_for(pc, coder.file))
    given.coder = coder;
  given.checks = checks_of(pc, chosen);
  given.limit = limit_of(chosen);
  given.limit_in_words = in_words(given.limit, chosen);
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

}  // namespace strata::detail::doctor
