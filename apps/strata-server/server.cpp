#include "server.hpp"

#include <fmt/core.h>

#include <csignal>
#include <cstdlib>
#include <latch>

#include "common/console.hpp"
#include "common/exit_status.hpp"
#include "conversation_disk.hpp"
#include "mcp/mcp.hpp"
#include "operations.hpp"
#include "strata/gguf/names.hpp"
#include "strata/model/identity.hpp"
#include "transport.hpp"
#include "web/web.hpp"
#include "workers.hpp"

namespace strata::app {
namespace {

using namespace std::chrono_literals;

std::string name_for(const found_model& model) {
  const std::filesystem::path first = model.description.files.front()->shard(0).path();
  const detail::shard_name shard(first.filename().string());
  return shard.extension.empty() ? first.stem().string() : shard.stem;
}

model_card card_of(const found_model& model, const server_options& options) {
  model_card card{.name = options.model_name.empty() ? name_for(model) : options.model_name,
                  .aliases = options.aliases,
                  .vocabulary = tokenizer(model.keys()),
                  .advised_sampling = model.advised_sampling(),
                  .context = model.description.context,
                  .routing = model.options.routing.value_or(routing::tunable{}),
                  .identity = detail::identity_of(model.description, model.options)};
  if (!options.chat_template.empty() || model.keys().contains("tokenizer.chat_template"))
    card.chat = model.chat_format(card.vocabulary, options.chat_template);
  return card;
}

/// The monitor hears how a load goes, as the terminal does.
found_model find_watched_model(const server_options& options, monitor& gauges) {
  found_model model = find_model(options.model, options.engine);
  model.options.progress = [&gauges, bar = model.options.progress](
                               std::string_view task, std::uint64_t so_far, std::uint64_t total) {
    gauges.note_progress({std::string(task), so_far, total});
    bar(task, so_far, total);
  };
  return model;
}

void open_browser(const std::string& url) {
#ifdef _WIN32
  const std::string command = fmt::format(R"(start "" "{}")", url);
#else
  const std::string command = fmt::format("xdg-open '{}' >/dev/null &", url);
#endif
  // NOLINTNEXTLINE(bugprone-command-processor): the address is made of numbers.
  if (std::system(command.c_str()) != 0) note("Warning: no browser would start; open the address yourself");
}

/// The members are in the order of their needs, so that each goes before what it uses.
class server {
 public:
  server(server_options options, server_hooks& hooks)
      : options_(std::move(options)),
        hooks_(hooks),
        model_(find_watched_model(options_, gauges_)),
        opener_(model_, options_, hooks),
        host_(card_of(model_, options_), options_.life, opener_, log_, hooks),
        apis_(host_, options_.defaults, options_.conversations) {}

  void run() {
    bool clean = true;
    {
      http_server http(
          options_.network, options_.aux_cpus,
          [this] {
            host_.begin_stop();
            signalled_.count_down();
          },
          std::bind_front(&request_log::add_refusal, &log_));
      http.serve(routes(http.is_public() && options_.network.keys.empty()));
      const std::jthread clock([this](const std::stop_token& stop) { keep_time(stop); });
      log_.print("Listening on " + http.url());
      if (options_.open_browser) open_browser(http.url());
      if (options_.life.lazy)
        log_.print("Waiting for the first request before loading");
      else
        load_at_start();
      signalled_.wait();
      log_.print(options_.conversations.keeps_files
                     ? "Stopping; a second signal would lose the conversations that are not yet on the disk"
                     : "Stopping");
      if (options_.conversations.disk) detail::skip_temporary_files(*options_.conversations.disk);
      clean = host_.finish_stop();
    }
    // A load cannot be interrupted, and has nothing to save.
    if (!clean) std::_Exit(done);
  }

 private:
  route_table routes(bool open_to_strangers) {
    if (open_to_strangers)
      note("Warning: there is no key, so anyone who can reach this machine may use the model");
    const server_parts parts{options_, model_, host_, log_, gauges_, apis_};
    route_table all;
    for (const route_table& some :
         {report_routes(parts), control_routes(parts), session_routes(parts), render_routes(parts),
          apis_.routes(), web_routes(), mcp_routes(options_.mcp_config, open_to_strangers),
          hooks_.routes(host_.card())})
      all.insert(all.end(), some.begin(), some.end());
    return all;
  }

  /// A model that cannot load at the start ends the program, as it does not later.
  void load_at_start() {
    try {
      host_.load(std::chrono::years(1));
      log_.print("Ready");
    } catch (const http_error&) {  // NOLINT(bugprone-empty-catch): a signal or a client has called it off.
    } catch (const std::exception&) {
      host_.finish_stop();
      throw;
    }
  }

  void keep_time(const std::stop_token& stop) {
    keep_to(options_.aux_cpus, 0);
    for (; !stop.stop_requested(); std::this_thread::sleep_for(200ms)) {
      host_.tick();
      gauges_.sample(host_.report(), log_);
    }
  }

  server_options options_;
  server_hooks& hooks_;
  monitor gauges_;
  request_log log_;
  found_model model_;
  engine_opener opener_;
  model_host host_;
  api apis_;
  std::latch signalled_{1};
};

}  // namespace

int run_server(std::span<const std::string> arguments, server_hooks& hooks) {
  return run_program("strata-server", [&] {
    std::optional<server_options> options = read_options(arguments);
    if (!options) return;
#ifdef SIGPIPE
    std::signal(SIGPIPE, SIG_IGN);  // The reader of the log may leave.
#endif
    open_conversation_disk(*options);
    server(std::move(*options), hooks).run();
  });
}

}  // namespace strata::app
