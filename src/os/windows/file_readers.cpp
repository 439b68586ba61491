#include "file_readers.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "strata/os/file.hpp"

namespace strata::detail::windows {
namespace {

/// Identifies a file by its volume and file index, paired with the mode in which it is read.
using file_use = std::pair<std::array<DWORD, 3>, read_mode>;

file_use use_of(const file& source, read_mode mode) {
  BY_HANDLE_FILE_INFORMATION about{};
  ::GetFileInformationByHandle(native(source.handle()), &about);
  return {{about.dwVolumeSerialNumber, about.nFileIndexHigh, about.nFileIndexLow}, mode};
}

struct reader_list {
  std::mutex mutex;
  std::map<const void*, file_use> uses;
};

/// The list is leaked on purpose, because a reader may outlive any static object.
reader_list& readers() {
  static reader_list& list = *new reader_list;
  return list;
}

}  // namespace

void note_reader(const void* reader, const file& source, read_mode mode) {
  const file_use use = use_of(source, mode);
  const std::scoped_lock lock(readers().mutex);
  readers().uses.emplace(reader, use);
}

void forget_reader(const void* reader) {
  const std::scoped_lock lock(readers().mutex);
  readers().uses.erase(reader);
}

bool has_reader(const file& source, read_mode mode) {
  const file_use use = use_of(source, mode);
  const std::scoped_lock lock(readers().mutex);
  return std::ranges::any_of(readers().uses, [&](const auto& each) { return each.second == use; });
}

}  // namespace strata::detail::windows
