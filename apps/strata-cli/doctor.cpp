// doctor: checks this PC, and recommends one of Flash-Next's files.

#include "commands.hpp"
#include "doctor/text.hpp"
#include "doctor/this_pc.hpp"
#include "output.hpp"

namespace strata::app {
namespace {

json as_json(const doctor::machine& pc) {
  json cards = json::array();
  for (const detail::graphics_card& card : pc.cards)
    cards.push_back({{"name", card.name},
                     {"driver", card.driver},
                     {"vram_bytes", card.vram},
                     {"pcie_generation", card.generation},
                     {"pcie_lanes", card.lanes}});
  return {{"backend", pc.backend},
          {"cards", std::move(cards)},
          {"processor", pc.processor},
          {"cores", pc.cores},
          {"isa", strata::name_of(pc.isa)},
          {"ram_bytes", pc.ram},
          {"available_ram_bytes", pc.available_ram},
          {"ram_bytes_per_second", pc.ram_rate},
          {"commit_left_bytes", or_null(pc.commit_left)},
          {"drive_free_bytes", or_null(pc.models.free_bytes)},
          {"drive_bytes_per_second", pc.models.measured_rate},
          {"downloaded", pc.downloaded}};
}

json as_json(const doctor::estimate& estimated) {
  return {{"quant", estimated.file.quant},
          {"model", spec_of(estimated.file)},
          {"download_bytes", static_cast<std::uint64_t>(estimated.file.download())},
          {"share_in_vram", estimated.vram_share},
          {"share_in_ram", estimated.ram_share},
          {"estimated_tokens_per_second", {estimated.slowest(), estimated.fastest()}}};
}

}  // namespace

void run_doctor(const arguments& args) {
  const doctor::machine pc = examine_this_pc(args.model, args.engine);
  const doctor::advice given = doctor::advise(pc);
  if (!args.json) return print(describe_advice(pc, given));

  json checks = json::array();
  for (const doctor::check& each : given.checks)
    checks.push_back({{"subject", each.subject},
                      {"found", each.found},
                      {"verdict", name_of(each.result)},
                      {"remedy", each.remedy}});
  json files = json::array();
  for (const doctor::estimate& each : given.estimates) files.push_back(as_json(each));
  print_json({{"machine", as_json(pc)},
              {"checks", std::move(checks)},
              {"limit", name_of(given.limit)},
              {"files", std::move(files)},
              {"choice", given.choice ? as_json(*given.choice) : json()},
              {"coder", given.coder ? as_json(*given.coder) : json()},
              {"command", serve_command(pc, given)}});
}

}  // namespace strata::app
