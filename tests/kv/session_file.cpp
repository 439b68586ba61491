#include "strata/kv/session_file.hpp"

#ifndef _WIN32
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <csignal>
#include <cstring>
#include <thread>

#include "gguf/checks.hpp"
#include "samples.hpp"
#include "strata/kv/prefix_cache.hpp"
#include "strata/os/staged_file.hpp"

using namespace strata::detail;
using namespace strata::test;
namespace fs = std::filesystem;

namespace {

const fs::path& sample() {
  static const fs::path path = data_path("sessions/version-2.session");
  return path;
}

/// As make_sample.py describes it.
kv_snapshot sample_contents() {
  const auto filled = [](int value, std::size_t bytes) {
    auto made = std::make_shared<page_buffer>(bytes);
    std::memset(made->data(), value, bytes);
    return made;
  };
  return {.tokens = run_of(10, 10),
          .pages = {filled(1, 100), filled(2, 100), filled(3, 100)},
          .checkpoints = {{4, {filled(4, 1000), 4}}, {10, {filled(5, 1000), 8}}},
          .usage = {0.5, 2},
          .owner = {"a key", "a salt", {7, 1ULL << 63}}};
}

}  // namespace

TEST_CASE("a session of version 1 is read whole, and has no owner") {
  const fs::path path = data_path("sessions/version-1.session");
  const auto found = read_session(path, small_format());
  CHECK(same(*found, sample_contents()));
  CHECK(found->owner.shares_with({}));
  CHECK(read_session_origin(path).version == 1);
}

TEST_CASE("a session replaces no other kind of file") {
  const scratch_folder folder;
  write_file(folder / "notes.txt", "Buy milk");
  check_refusal<name_taken>(
      [&] { write_session(folder / "notes.txt", sample_contents(), small_format(), 0); }, {"notes.txt"});
  CHECK(read_file(folder / "notes.txt") == "Buy milk");
}

TEST_CASE("a writer that has stopped halfway holds up no other") {
  const scratch_folder folder;
  create_folder(folder / ".staging");
  const file_lock suspended(folder / ".staging/lock");
  write_file(folder / ".staging/session.incomplete", "half");
  prefix_cache(small_format(),
               {.ram_bytes = 0, .least_free_ram = 0, .folder = folder.path(), .least_free_disk = 0})
      .put(snapshot_after({1, 2}, {2}));
  write_session(folder / "a", sample_contents(), small_format(), 0);
  CHECK(prefix_cache(small_format(), {.folder = folder.path()}).status().on_disk == 1);
  CHECK(read_file(folder / ".staging/session.incomplete") == "half");
}

TEST_CASE("a session of version 2 is read, and written again byte for byte") {
  const conversation_owner owner = read_session_origin(sample()).owner;
  CHECK(owner.shares_with(sample_contents().owner));
  CHECK(owner.labels == sample_contents().owner.labels);
  CHECK(same(*read_session(sample(), small_format()), sample_contents()));
  const scratch_folder folder;
  CHECK(write_session(folder / "a", sample_contents(), small_format(), 0) == fs::file_size(sample()));
  CHECK(read_file(folder / "a") == read_file(sample()));
}

TEST_CASE("sessions keep blobs of any size, or of none") {
  const scratch_folder folder;
  snapshot_format format = small_format();
  for (const auto& [page, state] : {std::pair{0, 7}, {7, 0}, {(4 << 20) + 1, 8 << 20}}) {
    format.page_bytes = page;
    format.state_bytes = state;
    const auto saved = snapshot_after(run_of(1, 7), {3, 7}, format);
    write_session(folder / "a", *saved, format, 0);
    CHECK(same(*read_session(folder / "a", format), *saved));
  }
  std::string bytes = read_file(folder / "a");
  bytes[bytes.size() - 5] ^= 1;
  write_file(folder / "a", bytes);
  check_refusal<damaged_session>([&] { read_session(folder / "a", format); }, {"checksum"});
}

TEST_CASE("a session with any byte changed, or cut anywhere, is refused by name") {
  const scratch_folder folder;
  const std::string good = read_file(sample());
  const auto refused = [&](const std::string& bytes) {
    write_file(folder / "my chat.bin", bytes);
    check_refusal([&] { read_session(folder / "my chat.bin", small_format()); }, {"my chat.bin"});
  };
  for (std::size_t at = 0; at < good.size(); at += at < 256 ? 1 : 37) {
    std::string changed = good;
    changed[at] ^= static_cast<char>(1 << (at % 8));
    refused(changed);
    refused(good.substr(0, at));
  }
  refused(good + "x");
}

TEST_CASE("a session whose checksums hold but whose contents cannot be is refused") {
  const scratch_folder folder;
  kv_snapshot saved = sample_contents();
  SUBCASE("token") { saved.tokens[3] = 1000; }
  SUBCASE("place") { saved.checkpoints[11] = saved.checkpoints[10]; }
  SUBCASE("applied") { saved.checkpoints[4].applied = 5; }
  SUBCASE("expert usage") { saved.usage[0] = std::numeric_limits<float>::infinity(); }
  write_session(folder / "odd", saved, small_format(), 0);
  check_refusal<damaged_session>([&] { read_session(folder / "odd", small_format()); }, {"odd"});
}

TEST_CASE("a foreign session is refused with the difference") {
  snapshot_format format = small_format();
  const auto read = [&] { read_session(sample(), format); };
  format.layout = "int8";
  check_refusal<foreign_session>(read, {"version-2.session", "a layout", "int8"});
  format.model = "another";
  check_refusal<foreign_session>(read, {"version-2.session", "another model"});

  const scratch_folder folder;
  write_file(folder / "later", read_file(sample()).replace(8, 1, "\3"));
  check_refusal<foreign_session>([&] { read_session(folder / "later", format); }, {"later", "version 3"});
}

TEST_CASE("a session that would fill the disk is refused, and the earlier one stays") {
  const scratch_folder folder;
  write_session(folder / "a", sample_contents(), small_format(), 0);
  check_refusal<disk_full>(
      [&] { write_session(folder / "a", *snapshot_after({1}, {1}), small_format(), 1ULL << 60); },
      {"no room"});
  CHECK(read_file(folder / "a") == read_file(sample()));
}

TEST_CASE("of two writers of one name, one wins whole") {
  const scratch_folder folder;
  const auto first = snapshot_after(run_of(1, 40), {40}), second = snapshot_after(run_of(2, 9), {3, 9});
  const auto save = [&](const kv_snapshot& saved) {
    for (int i = 0; i < 5; ++i) write_session(folder / "a", saved, small_format(), 0);
  };
  std::thread other([&] { save(*first); });
  save(*second);
  other.join();
  const auto found = read_session(folder / "a", small_format());
  CHECK((same(*found, *first) || same(*found, *second)));
}

#ifndef _WIN32
TEST_CASE("a session is private, outlives a writer killed halfway, and leaves nothing behind") {
  const scratch_folder folder;
  write_session(folder / "a", sample_contents(), small_format(), 0);
  CHECK(fs::status(folder / "a").permissions() == (fs::perms::owner_read | fs::perms::owner_write));

  const pid_t child = ::fork();
  if (child == 0) {
    const rlimit halfway{1500, 1500};
    ::setrlimit(RLIMIT_FSIZE, &halfway);
    std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
    write_session(folder / "a", *snapshot_after(run_of(1, 9), {3, 9}), small_format(), 0);
    ::_exit(0);
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  REQUIRE((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
  CHECK(read_file(folder / "a") == read_file(sample()));
  CHECK(fs::file_size(folder / ".staging/session.incomplete") == 1500);

  prefix_cache(small_format(), {.folder = folder.path()}).flush();
  CHECK(!fs::exists(folder / ".staging/session.incomplete"));
  CHECK(fs::exists(folder / "a"));
}
#endif
