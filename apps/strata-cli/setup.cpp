// setup: the first run. It asks which model to serve, and writes that into a config for strata-server.

#include "commands.hpp"
#include "doctor/text.hpp"
#include "doctor/this_pc.hpp"
#include "output.hpp"
#include "request_flags.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/strings.hpp"
#include "strata/doctor/first_run.hpp"
#include "strata/os/staged_file.hpp"
#include "strata/runtime/plan/speed_model.hpp"

namespace strata::app {
namespace {

const doctor::offered_model& ask_for_one(std::span<const doctor::offered_model> offers) {
  print("\nWhich model should Strata serve?\n");
  for (int number = 1; const doctor::offered_model& offer : offers)
    print(fmt::format("  {}  {}\n", number++, offer.description));
  while (true) {
    print("Type its number, or just press Enter for 1: ");
    std::string answer;
    // If stdin is closed there is no default, since it could start a download of tens of gigabytes.
    if (!read_input_line(answer)) detail::fail("no model was chosen; run this in a terminal, and answer");
    if (detail::trimmed(answer).empty()) return offers.front();
    try {
      return offers[detail::parse_integer(detail::trimmed(answer), 1, std::ssize(offers)) - 1];
    } catch (const usage_error& problem) {
      print(fmt::format("{}\n", problem.what()));
    }
  }
}

}  // namespace

void run_setup(const arguments& args) {
  const std::filesystem::path config = std::filesystem::absolute(args.out);
  if (!std::filesystem::exists(config)) {
    print("Examining this PC.\n\n");
    doctor::machine pc = examine_this_pc({}, args.engine);
    if (const auto problem = detail::problem_with_cards()) {
      print(fmt::format("Strata can use no graphics card here, because {}.\n\n", *problem));
      pc.cards.clear();
    }
    print(describe_findings(doctor::advise(pc)));
    const std::string text = json{{"model", ask_for_one(doctor::models_to_offer(pc)).spec}}.dump(2) + '\n';
    detail::create_folder(config.parent_path());
    detail::staged_file out(config, detail::staged_file::mode::fresh);
    out.append(std::as_bytes(std::span(text)));
    out.commit();
  }
  print(fmt::format("The settings are in {}. Delete that file to choose again.\n", config.string()));
}

}  // namespace strata::app
