#include "strata/os/staged_file.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "strata/core/fail.hpp"
#include "system.hpp"

namespace strata::detail {

using namespace windows;

namespace {

[[noreturn]] void fail_to_write(const std::filesystem::path& path, DWORD code) {
  const char* cure = "check the disk and the permissions, and that no program has it open";
  if (code == ERROR_DISK_FULL || code == ERROR_HANDLE_DISK_FULL)
    cure = "free some space on that disk and try again";
  if (code == ERROR_FILE_TOO_LARGE) cure = "use a disk that allows large files";
  fail("cannot write {}: {}; {}", path.string(), describe_error(code), cure);
}

HANDLE open_for_writing(const std::filesystem::path& path, DWORD access, DWORD creation) {
  const HANDLE opened = ::CreateFileW(long_name(path).c_str(), access, share_all, nullptr, creation,
                                      FILE_ATTRIBUTE_NORMAL, nullptr);
  if (opened == INVALID_HANDLE_VALUE) fail_to_write(path, ::GetLastError());
  return opened;
}

/// Renames the open file to `target`. It tries POSIX semantics first, which can replace a file that is open
/// but which only some file systems support, and then an ordinary rename.
bool rename_over(HANDLE opened, const std::filesystem::path& target) {
  constexpr DWORD replace = 1, as_posix = 2;
  constexpr auto rename_with_flags = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);  // FileRenameInfoEx
  const std::wstring name = long_name(target);
  const std::size_t name_bytes = name.size() * sizeof(wchar_t);
  std::vector<std::byte> room(sizeof(FILE_RENAME_INFO) + name_bytes);
  auto* request = reinterpret_cast<FILE_RENAME_INFO*>(room.data());
  request->FileNameLength = static_cast<DWORD>(name_bytes);
  std::memcpy(&room[offsetof(FILE_RENAME_INFO, FileName)], name.data(), name_bytes);
  const auto attempt = [&](FILE_INFO_BY_HANDLE_CLASS kind, DWORD flags) {
    std::memcpy(room.data(), &flags, sizeof flags);
    return ::SetFileInformationByHandle(opened, kind, request, static_cast<DWORD>(room.size())) != 0;
  };
  return attempt(rename_with_flags, replace | as_posix) || attempt(FileRenameInfo, replace);
}

}  // namespace

staged_file::staged_file(const std::filesystem::path& target, mode how)
    : target_(file_behind(target)), temporary_(temporary_name(target_)), mode_(how) {
  // The file inherits its folder's permissions, which already keep other users out of a user's own folders.
  const DWORD creation = how == mode::secret ? CREATE_NEW : how == mode::fresh ? CREATE_ALWAYS : OPEN_ALWAYS;
  const HANDLE opened = open_for_writing(temporary_, GENERIC_WRITE | DELETE, creation);
  handle_ = stored(opened);
  if (LARGE_INTEGER end{}; ::SetFilePointerEx(opened, {}, &end, FILE_END))
    size_ = static_cast<std::uint64_t>(end.QuadPart);
}

staged_file::~staged_file() {
  if (handle_ == -1) return;
  ::CloseHandle(native(handle_));
  if (mode_ != mode::resumable || size_ == 0) ::DeleteFileW(long_name(temporary_).c_str());
}

void staged_file::cannot_write() const { fail_to_write(target_, ::GetLastError()); }

void staged_file::append(std::span<const std::byte> bytes) {
  constexpr std::size_t largest_write = std::size_t{16} << 20;  // Network drives reject much larger writes.
  while (!bytes.empty()) {
    DWORD count = 0;
    if (!::WriteFile(native(handle_), bytes.data(), static_cast<DWORD>(std::min(bytes.size(), largest_write)),
                     &count, nullptr))
      cannot_write();
    size_ += count;
    bytes = bytes.subspan(count);
  }
}

void staged_file::clear() {
  if (!::SetFilePointerEx(native(handle_), {}, nullptr, FILE_BEGIN) || !::SetEndOfFile(native(handle_)))
    cannot_write();
  size_ = 0;
}

void staged_file::commit() {
  if (!::FlushFileBuffers(native(handle_)) || !rename_over(native(handle_), target_)) cannot_write();
  ::CloseHandle(native(std::exchange(handle_, -1)));
}

file_lock::file_lock(const std::filesystem::path& path, bool waits)
    : handle_(stored(open_for_writing(path, GENERIC_WRITE, OPEN_ALWAYS))) {
  OVERLAPPED start{};
  const DWORD flags = LOCKFILE_EXCLUSIVE_LOCK | (waits ? 0 : LOCKFILE_FAIL_IMMEDIATELY);
  if (::LockFileEx(native(handle_), flags, 0, 1, 0, &start)) return;
  const DWORD code = ::GetLastError();
  ::CloseHandle(native(std::exchange(handle_, -1)));
  if (code == ERROR_LOCK_VIOLATION) return;
  fail("cannot lock {}: {}; use a folder on a local disk", path.string(), describe_error(code));
}

file_lock::~file_lock() {
  if (!held()) return;
  // Unlock explicitly. Closing the handle also releases the lock, but possibly after a delay.
  OVERLAPPED start{};
  ::UnlockFileEx(native(handle_), 0, 1, 0, &start);
  ::CloseHandle(native(handle_));
}

}  // namespace strata::detail
