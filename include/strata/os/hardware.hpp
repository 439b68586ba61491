#pragma once

// What the OS reports about the machine's GPUs, CPU and disks. Nothing here throws: unknown values are empty
// or zero. `root` is the folder that holds proc/, sys/ and dev/; tests pass a fake one.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace strata::detail {

/// The values are PCI vendor ids.
enum class card_maker { amd = 0x1002, nvidia = 0x10de, intel = 0x8086 };

struct graphics_card {
  card_maker maker = card_maker::nvidia;
  std::string name;
  std::string driver;  ///< Empty if the GPU has no compute driver.
  std::uint64_t vram = 0;
  int generation = 0;  ///< The highest PCIe generation that both GPU and slot support, not the idle one.
  int lanes = 0;
  int capability = 0;          ///< NVIDIA's compute capability, times ten.
  bool has_small_bar = false;  ///< An Arc without resizable BAR. Its `vram` is then unknown.
};

/// Lists the AMD and NVIDIA GPUs and, on Linux, Intel's discrete Arcs. An NVIDIA GPU's driver and compute
/// capability are left unset, since only nvidia-smi reports them.
std::vector<graphics_card> graphics_cards(std::string_view root = "/");

/// How many more bytes Windows lets this process allocate for one GPU.
struct card_budgets {
  std::uint64_t vram = 0;    ///< Beyond this, allocations still succeed but are paged out to RAM.
  std::uint64_t pinned = 0;  ///< Pinned host memory. Beyond this, even VRAM allocations fail.
};

/// Asks DXGI for the budgets of the GPU with this locally unique identifier (LUID). Unset except on Windows.
std::optional<card_budgets> budgets_of_card(std::uint64_t luid);

/// Whether GPUs run under the Windows Display Driver Model (WDDM), as they do on Windows and in WSL2.
bool has_windows_display_drivers(std::string_view root = "/");

std::string processor_name(std::string_view root = "/");

/// The bytes left under the OS's commit limit, including the room that Windows' paging file can grow by.
/// Unset where there is no such limit, as on Linux by default.
std::optional<std::uint64_t> commit_left(std::string_view root = "/");

enum class drive_kind { unknown, nvme, ssd, hard_disk, network };

/// The kind of disk that holds a file or folder.
drive_kind kind_of_drive(const std::filesystem::path& path, std::string_view root = "/");

}  // namespace strata::detail
