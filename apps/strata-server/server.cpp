#include "server.hpp"

#include <fmt/core.h>

#include <csignal>
#include <cstdlib>
#include <future>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "common/config_file.hpp"
#include "common/console.hpp"
#include "common/exit_status.hpp"
#include "settings.hpp"
#include "strata/serve/mcp/routes.hpp"
#include "strata/serve/prefix_cache_disk.hpp"
#include "strata/serve/server_core.hpp"
#include "transport.hpp"
#include "web/web.hpp"

namespace strata::app {
namespace {

/// Has the memory of large requests go back to the system. Left alone, glibc raises these thresholds as it
/// sees large blocks, until each thread keeps up to 64 MiB that it has freed. The blocks of a decode step are
/// smaller, so they are still reused.
void return_large_blocks() {
#ifdef __GLIBC__
  constexpr int large = 8 << 20;
  mallopt(M_MMAP_THRESHOLD, large);
  mallopt(M_TRIM_THRESHOLD, 2 * large);
#endif
}

void open_browser(const std::string& url) {
#ifdef _WIN32
  const std::string command = fmt::format(R"(start "" "{}")", url);
#else
  const std::string command = fmt::format("xdg-open '{}' >/dev/null &", url);
#endif
  // NOLINTNEXTLINE(bugprone-command-processor): the URL has only a numeric address and a port.
  if (std::system(command.c_str()) != 0) note("Warning: no browser would start; open the address yourself");
}

serve::route_table all_routes(serve::server_core& core, const program_options& options,
                              bool open_without_key) {
  if (open_without_key)
    note("Warning: there is no key, so anyone who can reach this machine may use the model");
  const std::string tools = options.mcp_config.empty() ? "" : read_as_strict_json(options.mcp_config);
  serve::route_table all;
  for (const serve::route_table& some :
       {core.routes(), web_routes(),
        serve::mcp_routes(tools, options.mcp_config.string(), open_without_key, note)})
    all.insert(all.end(), some.begin(), some.end());
  return all;
}

void serve_until_signal(const program_options& options, serve::server_hooks& hooks) {
  serve::server_core core(options, hooks);
  serve::network_options network = options.network;
  // A client resends all of a conversation's screenshots with every turn.
  if (core.takes_pictures() && !options.given.contains("max-body")) network.max_body *= 4;
  std::promise<void> signalled;
  bool clean = true;
  {
    http_server http(
        network, options.aux_cpus,
        [&] {
          core.begin_stop();
          signalled.set_value();
        },
        std::bind_front(&serve::server_core::log_refusal, &core));
    http.serve(all_routes(core, options, http.is_public() && options.network.keys.empty()));
    core.log("Listening on " + http.url());
    if (options.open_browser) open_browser(http.url());
    // A load that fails here throws, and ends the program. One that fails later only fails its requests.
    if (options.pool.lazy || options.model.empty())
      core.log("Waiting for the first request before loading");
    else if (core.load())
      core.log("Ready");
    signalled.get_future().wait();
    core.log(options.conversations.keeps_files
                 ? "Stopping; a second signal would lose the conversations that are not yet on the disk"
                 : "Stopping");
    clean = core.finish_stop();
  }
  // A load that is under way cannot be interrupted, and has nothing to save.
  if (!clean) std::_Exit(done);
}

}  // namespace

int run_server(std::span<const std::string> arguments, serve::server_hooks& hooks) {
  return run_program("strata-server", [&] {
    std::optional<program_options> options = read_options(arguments);
    if (!options) return;
#ifdef SIGPIPE
    std::signal(SIGPIPE, SIG_IGN);  // The server must survive if the process that reads its log exits.
#endif
    return_large_blocks();
    options->log = note;
    options->engine.progress = progress_bar();
    serve::open_prefix_cache_disk(options->conversations, !options->given.contains("conversation-folder"),
                                  note);
    serve_until_signal(*options, hooks);
  });
}

}  // namespace strata::app
