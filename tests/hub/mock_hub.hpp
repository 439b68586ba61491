#pragma once

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "gguf/checks.hpp"
#include "strata/hub/resolve.hpp"

namespace strata::test {

/// Runs mock_hub.py, with one repository, hf:o/r, and an empty cache.
class mock_hub {
 public:
  explicit mock_hub(const std::string& scheme = "http") {
    misbehave("");
    std::filesystem::create_directories(repository());
    ::setenv("no_proxy", "127.0.0.1", 1);
    start(scheme);
    for (char c = 0; ::read(socket_, &c, 1) == 1 && c != '\n';) settings.endpoint += c;
    REQUIRE(settings.endpoint.starts_with(scheme + "://127.0.0.1:"));
  }
  mock_hub(const mock_hub&) = delete;
  mock_hub& operator=(const mock_hub&) = delete;
  ~mock_hub() {
    ::close(socket_);
    ::waitpid(process_, nullptr, 0);
  }

  std::filesystem::path repository() const { return folder / "repos/o/r"; }
  std::filesystem::path cached() const { return settings.downloads / "models--o--r"; }

  /// Adds files to the repository. Each file's content is its own name.
  void publish(std::initializer_list<std::string_view> paths) const {
    for (const std::string_view path : paths) {
      std::filesystem::create_directories((repository() / path).parent_path());
      write_file(repository() / path, path);
    }
  }

  /// Sets the faults that the mock hub simulates, and clears its request log.
  void misbehave(std::string_view faults) const {
    write_file(folder / "faults", faults);
    write_file(folder / "log", "");
  }

  /// How often `words` appear among the requests, each logged as "hub|cdn AUTHORIZATION RANGE PATH".
  int requests(std::string_view words) const {
    const std::string log = read_file(folder / "log");
    int count = 0;
    for (std::size_t at = log.find(words); at != log.npos; at = log.find(words, at + 1)) ++count;
    return count;
  }

  std::filesystem::path resolve(std::string_view spec) const {
    return detail::resolve_model(spec, {}, settings);
  }
  /// Does not check the files' contents, which `publish` makes up.
  std::filesystem::path pull(std::string_view spec) const {
    return detail::pull_model(spec, {}, settings, detail::fetch::anything);
  }

  scratch_folder folder;
  detail::hub_settings settings{
      .downloads = folder / "cache", .conversions = folder / "converted", .retry_pause = {}};

 private:
  void start(std::string scheme) {
    std::array<int, 2> ends{};
    REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
    socket_ = ends[0];
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    std::string program = "python3";
    std::string script = data_path("../hub/mock_hub.py").string();
    std::string root = folder.path().string();
    const std::array<char*, 5> arguments{program.data(), script.data(), root.data(), scheme.data(), nullptr};
    const int result =
        ::posix_spawnp(&process_, program.c_str(), &actions, nullptr, arguments.data(), environ);
    ::posix_spawn_file_actions_destroy(&actions);
    ::close(ends[1]);
    REQUIRE_MESSAGE(result == 0, "these tests need python3");
  }

  int socket_ = -1;
  pid_t process_ = 0;
};

}  // namespace strata::test
