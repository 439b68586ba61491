#include "strata/os/child_process.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "last_error.hpp"
#include "strata/core/fail.hpp"

namespace strata::detail {
namespace {

using namespace std::chrono_literals;

/// One direction of the connection to the child. It is a socket pair and not a pipe, because writing to a
/// pipe whose reader has exited would raise SIGPIPE.
struct channel {
  int ours = -1, theirs = -1;

  channel() {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
      fail("cannot make a channel to another program ({}); raise the limit on open files", describe_error());
    ours = ends[0];
    theirs = ends[1];
  }
  channel(const channel&) = delete;
  ~channel() {
    close(ours);
    close_theirs();
  }

  void close_theirs() {
    if (theirs >= 0) close(theirs);
    theirs = -1;
  }
};

std::vector<std::string> environment_with(const std::map<std::string, std::string>& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!changes.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : changes) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (std::size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].data();
  return pointers;
}

pid_t spawn(const command& what, int input, int output) {
  std::vector<std::string> words = what.words;
  std::vector<std::string> environment = environment_with(what.environment);
  const std::vector<char*> arguments = pointers_to(words);
  const std::vector<char*> variables = pointers_to(environment);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  if (!what.folder.empty()) posix_spawn_file_actions_addchdir_np(&files, what.folder.c_str());

  // Give the child its own session, so that it and its descendants can be killed as a group. Also reset its
  // signal mask and handlers to the defaults.
  sigset_t none;
  sigset_t all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_t settings;
  posix_spawnattr_init(&settings);
  posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  posix_spawnattr_setsigmask(&settings, &none);
  posix_spawnattr_setsigdefault(&settings, &all);

  pid_t child = 0;
  const int problem =
      posix_spawnp(&child, arguments[0], &files, &settings, arguments.data(), variables.data());
  posix_spawnattr_destroy(&settings);
  posix_spawn_file_actions_destroy(&files);
  if (problem != 0)
    fail("cannot start {}{} ({}); install it, or correct the path", words[0],
         what.folder.empty() ? "" : " in " + what.folder, describe_error(problem));
  return child;
}

/// Waits up to a second for the child to exit, without reaping it. Its pid therefore still identifies its
/// process group, and cannot be reused by another process.
void wait_a_second_for(pid_t child) {
  for (auto waited = 0ms; waited < 1s; waited += 5ms) {
    siginfo_t ending{};
    if (waitid(P_PID, child, &ending, WEXITED | WNOHANG | WNOWAIT) != 0 || ending.si_pid != 0) return;
    std::this_thread::sleep_for(5ms);
  }
}

bool may_try_again() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

struct child_process::state {
  channel input, output;
  pid_t child = 0;
};

child_process::child_process(const command& what) : state_(std::make_unique<state>()) {
  if (what.words.empty()) fail("a command is empty; name a program");
  state_->child = spawn(what, state_->input.theirs, state_->output.theirs);
  state_->input.close_theirs();
  state_->output.close_theirs();
}

child_process::~child_process() {
  shutdown(state_->input.ours, SHUT_WR);
  for (const int signal : {SIGTERM, SIGKILL}) {
    wait_a_second_for(state_->child);
    kill(-state_->child, signal);
  }
  wait_a_second_for(state_->child);  // Do not wait longer: a process stuck in a driver never exits.
  waitpid(state_->child, nullptr, WNOHANG);
}

bool child_process::exchange(std::string& input, std::string& output, std::chrono::milliseconds patience) {
  pollfd ends[] = {{state_->output.ours, POLLIN, 0}, {input.empty() ? -1 : state_->input.ours, POLLOUT, 0}};
  poll(ends, 2, static_cast<int>(patience.count()));

  if (!input.empty()) {
    const ssize_t sent = send(state_->input.ours, input.data(), input.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent >= 0 || !may_try_again()) input.erase(0, sent >= 0 ? sent : input.size());
  }
  std::array<char, 65536> bytes;
  const ssize_t received = recv(state_->output.ours, bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (received > 0) output.append(bytes.data(), received);
  return received > 0 || (received < 0 && may_try_again());
}

}  // namespace strata::detail
