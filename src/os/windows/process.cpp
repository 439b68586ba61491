#include "strata/os/process.hpp"

#include <cstdlib>

#include "strata/os/wakefulness.hpp"
#include "system.hpp"
// Must be included after windows.h.
#include <winternl.h>

namespace strata::detail {

using namespace windows;

std::optional<std::uint64_t> bytes_read_from_drives() { return std::nullopt; }

bool reads_have_low_priority() {
  // ProcessIoPriority and IoPriorityNormal, which only the driver kit's headers name.
  constexpr auto io_priority = static_cast<PROCESSINFOCLASS>(33);
  constexpr ULONG normal = 2;
  ULONG priority = normal;
  return ::NtQueryInformationProcess(::GetCurrentProcess(), io_priority, &priority, sizeof priority,
                                     nullptr) >= 0 &&
         priority < normal;
}

void keep_from_children(std::intptr_t socket) {
  ::SetHandleInformation(native(socket), HANDLE_FLAG_INHERIT, 0);
}

std::filesystem::path user_cache_folder() {
  const wchar_t* folder = ::_wgetenv(L"LOCALAPPDATA");
  return folder ? folder : L"";
}

double process_cpu_seconds() {
  FILETIME started{}, ended{}, system{}, user{};
  ::GetProcessTimes(::GetCurrentProcess(), &started, &ended, &system, &user);
  const auto seconds = [](FILETIME time) {
    return (time.dwHighDateTime * 0x1p32 + time.dwLowDateTime) * 1e-7;
  };
  return seconds(system) + seconds(user);
}

bool errors_go_to_terminal() {
  DWORD mode = 0;
  return ::GetConsoleMode(::GetStdHandle(STD_ERROR_HANDLE), &mode) &&
         (mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

stay_awake::stay_awake() {
  wchar_t reason[] = L"Strata is working on a request";
  REASON_CONTEXT context{.Version = POWER_REQUEST_CONTEXT_VERSION,
                         .Flags = POWER_REQUEST_CONTEXT_SIMPLE_STRING};
  context.Reason.SimpleReasonString = reason;
  handle_ = stored(::PowerCreateRequest(&context));
  if (handle_ != -1) ::PowerSetRequest(native(handle_), PowerRequestSystemRequired);
}

stay_awake::~stay_awake() {
  if (handle_ == -1) return;
  ::PowerClearRequest(native(handle_), PowerRequestSystemRequired);
  ::CloseHandle(native(handle_));
}

}  // namespace strata::detail
