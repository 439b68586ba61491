#include "strata/os/file.hpp"

#include <algorithm>
#include <cstring>

#include "file_readers.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/portable.hpp"
#include "strata/core/sizes.hpp"
#include "strata/os/file_stamp.hpp"
#include "strata/os/pages.hpp"

namespace strata::detail {

using namespace windows;

file::file(std::filesystem::path path) : path_(std::move(path)) {
  // OVERLAPPED lets threads read concurrently. NO_BUFFERING is needed because any open buffered handle slows
  // down all direct reads of the file. BACKUP_SEMANTICS lets a folder open, so the error can say what it is.
  const HANDLE opened =
      ::CreateFileW(long_name(path_).c_str(), GENERIC_READ, share_all, nullptr, OPEN_EXISTING,
                    FILE_FLAG_OVERLAPPED | FILE_FLAG_NO_BUFFERING | FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  if (opened == INVALID_HANDLE_VALUE) {
    const DWORD code = ::GetLastError();
    const char* cure = "check the path";
    if (code == ERROR_ACCESS_DENIED) cure = "check the permissions";
    if (code == ERROR_SHARING_VIOLATION) cure = "close the program that has it open";
    fail("cannot open {}: {}; {}", path_.string(), describe_error(code), cure);
  }
  FILE_STANDARD_INFO status{};
  if (::GetFileType(opened) != FILE_TYPE_DISK ||
      !::GetFileInformationByHandleEx(opened, FileStandardInfo, &status, sizeof status) || status.Directory) {
    ::CloseHandle(opened);
    fail("{} is not a regular file; give the path of a file on disk", path_.string());
  }
  handle_ = stored(opened);
  size_ = static_cast<std::uint64_t>(status.EndOfFile.QuadPart);
}

file::~file() {
  if (handle_ != -1) ::CloseHandle(native(handle_));
}

/// The handle is unbuffered, so this reads whole blocks into an aligned buffer and copies from there.
void file::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  constexpr std::size_t largest_piece = 4 * mib;
  const auto blocks_bytes = [&] {
    return std::min(round_up(offset % direct_alignment + out.size(), direct_alignment), largest_piece);
  };
  const page_buffer blocks(blocks_bytes());
  while (!out.empty()) {
    const std::size_t skipped = offset % direct_alignment;
    const auto [count, problem] =
        read_and_wait(native(handle_), offset - skipped, blocks.bytes().first(blocks_bytes()));
    if (problem)
      fail("cannot read {} at byte {}: {}; check the disk", path_.string(), offset, problem.message());
    if (count <= skipped)
      fail("{} is truncated: it has no byte {}; download it again", path_.string(), offset);
    const std::size_t taken = std::min(count - skipped, out.size());
    std::memcpy(out.data(), blocks.data() + skipped, taken);
    offset += taken;
    out = out.subspan(taken);
  }
}

bool file::may_be_cached() const { return !has_reader(*this, read_mode::direct); }

file_stamp stamp_of(const file& source) {
  FILE_STANDARD_INFO status{};
  FILE_BASIC_INFO times{};
  if (!::GetFileInformationByHandleEx(native(source.handle()), FileStandardInfo, &status, sizeof status) ||
      !::GetFileInformationByHandleEx(native(source.handle()), FileBasicInfo, &times, sizeof times))
    return {};
  return {static_cast<std::uint64_t>(status.EndOfFile.QuadPart), times.LastWriteTime.QuadPart};
}

std::string identity_of(const file& source) {
  BY_HANDLE_FILE_INFORMATION status{};
  FILE_BASIC_INFO times{};
  if (!::GetFileInformationByHandle(native(source.handle()), &status) ||
      !::GetFileInformationByHandleEx(native(source.handle()), FileBasicInfo, &times, sizeof times))
    fail("cannot examine {}; check the drive", source.path().string());
  return fmt::format("{}.{} {}.{} {} {}", status.nFileIndexHigh, status.nFileIndexLow, status.nFileSizeHigh,
                     status.nFileSizeLow, times.LastWriteTime.QuadPart, times.ChangeTime.QuadPart);
}

}  // namespace strata::detail
