#include "doctor/text.hpp"

#include <fmt/core.h>

#include <cmath>

namespace strata::app {
namespace {

using namespace detail::doctor;

/// The range of speeds, rounded so that it does not look more precise than it is.
std::string speed_of(const estimate& estimated) {
  const auto coarse = [](double rate) { return rate < 20 ? std::round(rate) : 5 * std::round(rate / 5); };
  if (estimated.slowest() < 1) return fmt::format("up to {:.1f}", estimated.fastest());
  return fmt::format("{:.0f} to {:.0f}", coarse(estimated.slowest()), coarse(estimated.fastest()));
}

std::string describe_checks(const std::vector<check>& checks) {
  std::string text;
  for (const check& each : checks) {
    text += fmt::format("{:<8}{}\n", each.subject, each.found);
    if (each.result != verdict::fine)
      text += fmt::format("{:<8}{}: {}\n", "", name_of(each.result), each.remedy);
  }
  return text;
}

std::string describe_files(const advice& given) {
  constexpr const char* row = "{:<2}{:<12}{:>8}{:>17}{:>16}   {}\n";
  std::string text = fmt::format(row, "", "Flash-Next", "Download", "Experts in VRAM", "Experts in RAM",
                                 "Tokens a second (estimate)");
  const auto percent = [](double share) { return fmt::format("{:.0f}%", std::floor(100 * share)); };
  for (const estimate& each : given.estimates)
    text += fmt::format(row, given.choice && given.choice->file.quant == each.file.quant ? ">" : "",
                        each.file.quant, fmt::format("{:.0f} GB", each.file.download() / 1e9),
                        percent(each.vram_share), percent(each.ram_share), speed_of(each));
  return text;
}

std::string describe_choice(const std::optional<estimate>& choice) {
  if (!choice) return "No Flash-Next file suits this PC. This serves a small model that does:";
  return fmt::format(
      "{} suits this PC: a download of {:.0f} GB, and an estimated {} tokens a second. To serve it:",
      choice->file.quant, choice->file.download() / 1e9, speed_of(*choice));
}

std::string command_for(const machine& pc, const flash_next_file& file) {
  return fmt::format("strata-server {}{}", spec_of(file),
                     best_card(pc) == nullptr && pc.backend != "cpu" ? " --device cpu" : "");
}

std::string describe_coder(const machine& pc, const std::optional<estimate>& coder) {
  if (!coder) return {};
  return fmt::format(
      "\nFor programming there is also the Coder, which has half the experts, so that all of them fit in "
      "this PC's memory. "
      "It is weaker at other things. It is a download of {:.0f} GB, for an estimated {} tokens a second:\n\n "
      " {}\n",
      coder->file.download() / 1e9, speed_of(*coder), command_for(pc, coder->file));
}

}  // namespace

std::string describe_findings(const advice& given) {
  return fmt::format("{}\n{}\nThis PC is limited by {}.\n", describe_checks(given.checks),
                     describe_files(given), given.limit_in_words);
}

std::string describe_advice(const machine& pc, const advice& given) {
  return fmt::format("{}{}\n\n  {}\n{}", describe_findings(given), describe_choice(given.choice),
                     serve_command(pc, given), describe_coder(pc, given.coder));
}

std::string serve_command(const machine& pc, const advice& given) {
  if (!given.choice) return fmt::format("strata-server {}", small_model);
  return command_for(pc, given.choice->file);
}

}  // namespace strata::app
