#include "strata/chat/reply_cache.hpp"

#include <doctest/doctest.h>

#include "strata/os/staged_file.hpp"
#include "support/files.hpp"

namespace strata::detail::chat {
namespace {

/// Room for three notes of `long_text`.
constexpr std::uint64_t budget = 4000;
const std::string long_text(1000, 'x');

std::string text_at(reply_cache& notes, const std::string& key) {
  const reply_cache::note found = notes.find(key);
  return found ? *found : "nothing";
}

TEST_CASE("the least recently used note is evicted") {
  reply_cache notes(budget);
  for (const char* key : {"a", "b", "c"}) notes.put(key, long_text);
  CHECK(notes.find("a"));
  notes.put("d", long_text);
  notes.put("too-long", std::string(budget, 'x'));
  for (const char* key : {"a", "c", "d"}) CHECK(notes.find(key));
  for (const char* key : {"b", "too-long"}) CHECK(!notes.find(key));
}

TEST_CASE("the file stays bounded and private") {
  const test::scratch_folder folder;
  {
    reply_cache notes(budget, folder / "notes");
    for (int key = 0; key < 20; ++key) {
      notes.put(std::to_string(key), long_text);
      notes.save();
      CHECK(std::filesystem::file_size(folder / "notes") < 3 * budget);
    }
  }
  CHECK(reply_cache(budget, folder / "notes").find("19"));
#ifndef _WIN32
  using std::filesystem::perms;
  CHECK(std::filesystem::status(folder / "notes").permissions() == (perms::owner_read | perms::owner_write));
#endif
}

TEST_CASE("a file that was cut short or damaged loses only the notes concerned") {
  const test::scratch_folder folder;
  {
    reply_cache notes(budget, folder / "notes");
    for (const std::string key : {"a", "b", "c"}) notes.put(key, "text of " + key);
  }
  std::string bytes = test::read_file(folder / "notes");
  bytes[bytes.find("text of a")] = 'n';
  test::write_file(folder / "notes", bytes.substr(0, bytes.size() - 3));
  reply_cache(budget, folder / "notes").put("d", "text of d");

  reply_cache notes(budget, folder / "notes");
  CHECK(text_at(notes, "a") == "nothing");
  CHECK(text_at(notes, "b") == "text of b");
  CHECK(text_at(notes, "c") == "nothing");
  CHECK(text_at(notes, "d") == "text of d");
}

TEST_CASE("the file holds no note that must not last, nor one that a later run has erased") {
  const test::scratch_folder folder;
  {
    reply_cache notes(budget, folder / "notes");
    notes.put("a", "fleeting", {.lasting = false});
    notes.put("b", "secret", {.labels = {1, 0xFFFFFFFFFFFFFFFF}});
    notes.put("c", "lasting", {.labels = {1}});
    CHECK(text_at(notes, "a") == "fleeting");
  }
  reply_cache notes(budget, folder / "notes");
  CHECK(text_at(notes, "b") == "secret");
  CHECK(notes.erase_labelled(0xFFFFFFFFFFFFFFFF));
  CHECK(!notes.erase_labelled(2));
  const std::string bytes = test::read_file(folder / "notes");
  CHECK(bytes.find("fleeting") == std::string::npos);
  CHECK(bytes.find("secret") == std::string::npos);
  CHECK(bytes.find("lasting") != std::string::npos);
}

TEST_CASE("an erasure reaches other models' files, even one that is locked at first") {
  const test::scratch_folder folder;
  for (const char* name : {"other.notes", "locked.notes"}) {
    reply_cache notes(budget, folder / name);
    notes.put("a", "secret", {.labels = {1}});
    notes.put("b", "kept", {.labels = {2}});
  }
  reply_cache notes(budget, folder / "own.notes");
  {
    const file_lock suspended(folder / "locked.notes.lock");
    CHECK(notes.erase_labelled(1));
  }
  notes.save();
  for (const char* name : {"other.notes", "locked.notes"}) {
    CHECK(test::read_file(folder / name).find("secret") == std::string::npos);
    CHECK(reply_cache(budget, folder / name).find("b"));
  }
}

TEST_CASE("a cache that shares the file does not bring an erased note back") {
  const test::scratch_folder folder;
  reply_cache(budget, folder / "notes").put("a", "secret", {.labels = {1}});
  reply_cache other(budget, folder / "notes");
  CHECK(reply_cache(budget, folder / "notes").erase_labelled(1));
  other.erase_labelled(2);
  for (int round = 0; round < 20; ++round) {
    other.put("b", long_text);
    other.save();
    CHECK(test::read_file(folder / "notes").find("secret") == std::string::npos);
  }
}

TEST_CASE("saving does not wait for another writer, and catches up later") {
  const test::scratch_folder folder;
  reply_cache notes(budget, folder / "notes");
  notes.put("a", "text");
  {
    const file_lock suspended(folder / "notes.lock");
    notes.save();
    CHECK(!std::filesystem::exists(folder / "notes"));
  }
  notes.save();
  CHECK(reply_cache(budget, folder / "notes").find("a"));
}

TEST_CASE("a file of another format is named, and left alone") {
  const test::scratch_folder folder;
  test::write_file(folder / "later.notes", "strata notes 2\n");
  std::string warnings;
  {
    reply_cache notes(budget, folder / "later.notes", [&](const std::string& text) { warnings += text; });
    notes.put("a", "text");
    CHECK(text_at(notes, "a") == "text");
  }
  CHECK(warnings.find("later.notes") != std::string::npos);
  CHECK(test::read_file(folder / "later.notes") == "strata notes 2\n");
}

}  // namespace
}  // namespace strata::detail::chat
