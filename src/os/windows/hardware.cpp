// os/hardware.hpp for Windows. The `root` parameters are ignored.
#include "strata/os/hardware.hpp"

#include <algorithm>
#include <bit>

#include "strata/core/sizes.hpp"
#include "system.hpp"
// Must be included after windows.h.
#include <dxgi1_4.h>
#include <winioctl.h>
#include <wrl/client.h>

namespace strata::detail {
namespace {

std::string narrow(const wchar_t* text) {
  const std::u8string bytes = std::filesystem::path(text).u8string();
  return {bytes.begin(), bytes.end()};
}

/// Queries a storage property of a volume. Returns all zeros if the query fails.
template <class Descriptor>
Descriptor property_of(HANDLE volume, STORAGE_PROPERTY_ID which) {
  STORAGE_PROPERTY_QUERY query{which, PropertyStandardQuery};
  Descriptor found{};
  DWORD size = 0;
  return ::DeviceIoControl(volume, IOCTL_STORAGE_QUERY_PROPERTY, &query, sizeof query, &found, sizeof found,
                           &size, nullptr)
             ? found
             : Descriptor{};
}

drive_kind kind_of_volume(HANDLE volume) {
  if (property_of<STORAGE_DEVICE_DESCRIPTOR>(volume, StorageDeviceProperty).BusType == BusTypeNvme)
    return drive_kind::nvme;
  const auto seeks = property_of<DEVICE_SEEK_PENALTY_DESCRIPTOR>(volume, StorageDeviceSeekPenaltyProperty);
  if (seeks.Size == 0) return drive_kind::unknown;
  return seeks.IncursSeekPenalty ? drive_kind::hard_disk : drive_kind::ssd;
}

/// How many bytes the paging file can still grow by. By default Windows enlarges it on demand, up to three
/// times the RAM or an eighth of the volume, whichever is less. A size that the user has set counts as fixed.
std::uint64_t paging_file_growth(std::uint64_t ram, std::uint64_t present_size) {
  constexpr std::uint64_t left_free = 4 * gib;
  wchar_t files[1024] = {}, system_folder[MAX_PATH] = {};
  DWORD size = sizeof files;
  if (::RegGetValueW(HKEY_LOCAL_MACHINE,
                     LR"(SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management)", L"PagingFiles",
                     RRF_RT_REG_MULTI_SZ, nullptr, files, &size) != ERROR_SUCCESS)
    return 0;
  // Windows manages the size if the entry is "?:\pagefile.sys" (any drive) or like "C:\pagefile.sys 0 0".
  const std::wstring_view first = files;
  const bool on_any_drive = first.starts_with(L'?');
  if (!on_any_drive && !first.ends_with(L" 0 0")) return 0;
  ::GetSystemDirectoryW(system_folder, MAX_PATH);
  std::error_code problem;
  const auto volume = std::filesystem::space(std::wstring(on_any_drive ? system_folder : files, 3), problem);
  if (problem) return 0;
  return std::min(left_of(std::min(3 * ram, volume.capacity / 8), present_size),
                  left_of(volume.available, left_free));
}

template <class Interface>
using com_pointer = Microsoft::WRL::ComPtr<Interface>;

/// Returns null if DXGI is unavailable. It is loaded on demand, because linking it would load the desktop's
/// libraries at every start of the program.
com_pointer<IDXGIFactory4> open_dxgi() {
  static const HMODULE dxgi = ::LoadLibraryExW(L"dxgi.dll", nullptr, LOAD_LIBRARY_SEARCH_SYSTEM32);
  const auto create =
      dxgi ? std::bit_cast<decltype(&::CreateDXGIFactory1)>(::GetProcAddress(dxgi, "CreateDXGIFactory1"))
           : nullptr;
  com_pointer<IDXGIFactory4> factory;
  if (create) create(IID_PPV_ARGS(factory.GetAddressOf()));
  return factory;
}

}  // namespace

std::vector<graphics_card> graphics_cards(std::string_view /*root*/) {
  std::vector<graphics_card> cards;
  const com_pointer<IDXGIFactory4> factory = open_dxgi();
  com_pointer<IDXGIAdapter1> adapter;
  for (UINT i = 0; factory && SUCCEEDED(factory->EnumAdapters1(i, adapter.ReleaseAndGetAddressOf())); ++i) {
    DXGI_ADAPTER_DESC1 about{};
    adapter->GetDesc1(&about);
    const auto maker = static_cast<card_maker>(about.VendorId);
    if (maker == card_maker::amd || maker == card_maker::nvidia)
      cards.push_back({.maker = maker,
                       .name = narrow(about.Description),
                       .driver = maker == card_maker::amd ? "AMD" : "",
                       .vram = about.DedicatedVideoMemory});
  }
  return cards;
}

std::optional<card_budgets> budgets_of_card(std::uint64_t luid) {
  const com_pointer<IDXGIFactory4> factory = open_dxgi();
  com_pointer<IDXGIAdapter3> adapter;
  DXGI_QUERY_VIDEO_MEMORY_INFO local{}, shared{};
  if (!factory ||
      FAILED(factory->EnumAdapterByLuid(std::bit_cast<LUID>(luid), IID_PPV_ARGS(adapter.GetAddressOf()))) ||
      FAILED(adapter->QueryVideoMemoryInfo(0, DXGI_MEMORY_SEGMENT_GROUP_LOCAL, &local)) ||
      FAILED(adapter->QueryVideoMemoryInfo(0, DXGI_MEMORY_SEGMENT_GROUP_NON_LOCAL, &shared)))
    return std::nullopt;
  // An integrated GPU has only the local memory segment group, which is system RAM.
  if (shared.Budget == 0) shared = local;
  return card_budgets{left_of(local.Budget, local.CurrentUsage), left_of(shared.Budget, shared.CurrentUsage)};
}

bool has_windows_display_drivers(std::string_view /*root*/) { return true; }

std::string processor_name(std::string_view /*root*/) {
  wchar_t name[256] = {};
  DWORD size = sizeof name;
  if (::RegGetValueW(HKEY_LOCAL_MACHINE, LR"(HARDWARE\DESCRIPTION\System\CentralProcessor\0)",
                     L"ProcessorNameString", RRF_RT_REG_SZ, nullptr, name, &size) != ERROR_SUCCESS)
    return {};
  std::string text = narrow(name);
  return text.erase(text.find_last_not_of(' ') + 1);
}

std::optional<std::uint64_t> commit_left(std::string_view /*root*/) {
  MEMORYSTATUSEX status{.dwLength = sizeof status};
  if (!::GlobalMemoryStatusEx(&status)) return std::nullopt;
  // Despite their names, the PageFile fields report the commit limit and the available commit.
  return status.ullAvailPageFile +
         paging_file_growth(status.ullTotalPhys, left_of(status.ullTotalPageFile, status.ullTotalPhys));
}

drive_kind kind_of_drive(const std::filesystem::path& path, std::string_view /*root*/) {
  wchar_t mount[MAX_PATH];
  wchar_t name[MAX_PATH];
  if (!::GetVolumePathNameW(path.c_str(), mount, MAX_PATH)) return drive_kind::unknown;
  if (::GetDriveTypeW(mount) == DRIVE_REMOTE) return drive_kind::network;
  if (!::GetVolumeNameForVolumeMountPointW(mount, name, MAX_PATH)) return drive_kind::unknown;
  std::wstring device = name;
  device.pop_back();  // With the trailing backslash it would name the root folder, not the volume.
  const HANDLE volume =
      ::CreateFileW(device.c_str(), 0, windows::share_all, nullptr, OPEN_EXISTING, 0, nullptr);
  if (volume == INVALID_HANDLE_VALUE) return drive_kind::unknown;
  const drive_kind kind = kind_of_volume(volume);
  ::CloseHandle(volume);
  return kind;
}

}  // namespace strata::detail
