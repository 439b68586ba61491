// report: runs doctor, selftest, plan and bench, and collects their output in one file for a bug report.

#include <fstream>

#include "commands.hpp"
#include "common/console.hpp"
#include "output.hpp"
#include "strata/core/fail.hpp"
#include "strata/hub/resolve.hpp"
#include "strata/os/paths.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::app {
namespace {

constexpr std::string_view heading = "# Strata report\n";

/// Flushes after every write, so that a crash loses nothing that came before it. The user's home folder is
/// replaced by ~, since its path usually contains their name.
class report_file {
 public:
  explicit report_file(const std::filesystem::path& path)
      : path_(detail::replaceable(path, heading, "a report")), out_(path_, std::ios::binary) {}

  void add(std::string text) {
    const std::string home = detail::home_folder();
    for (std::size_t at = 0; home.size() > 1 && (at = text.find(home, at)) != std::string::npos;)
      text.replace(at, home.size(), "~");
    if (!(out_ << text << std::flush))
      detail::fail("cannot write {}; give --out a file elsewhere", path_.string());
  }

  /// Runs a command with its output diverted into the report. If it fails, the error is recorded there too.
  void add_section(std::string_view title, const std::function<void()>& command) {
    note(fmt::format("Running {}", title));
    add(fmt::format("\n## {}\n\n", title));
    try {
      const diverted_output into_report([this](std::string_view text) { add(std::string(text)); });
      command();
    } catch (const std::exception& problem) {
      add(fmt::format("Failed: {}\n", problem.what()));
    }
  }

 private:
  std::filesystem::path path_;
  std::ofstream out_;
};

/// Throws unless the model is on this machine already, since a report must not start a download.
void require_local(const std::string& model) {
  if (model.empty()) throw error("no model was named; run strata-cli report MODEL for its plan and speed");
  detail::hub_settings hub = detail::hub_settings::from_environment();
  hub.offline = true;
  detail::resolve_model(model, {}, hub);
}

}  // namespace

void run_report(const arguments& given) {
  // The benchmark uses none of the user's text. Only the model and the engine's options are taken from a
  // config, so its API keys cannot reach the report.
  const arguments args{
      .model = given.model, .engine = given.engine, .workloads = "chat,1024", .repeats = 1, .new_tokens = 64};
  const std::string path = given.out.empty() ? "strata-report.txt" : given.out;
  report_file report(path);
  report.add(std::string(heading));
  report.add_section("doctor", [&] { run_doctor({.engine = args.engine}); });
  report.add_section("selftest", [&] { run_selftest(args); });
  const auto with_model = [&](void (*command)(const arguments&)) {
    require_local(args.model);
    command(args);
  };
  report.add_section("plan", [&] { with_model(run_plan); });
  report.add_section("bench", [&] { with_model(run_bench); });
  print(fmt::format("Wrote {}. It holds no prompt, conversation or key.\n",
                    std::filesystem::absolute(path).string()));
}

}  // namespace strata::app
