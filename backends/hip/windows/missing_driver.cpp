// Without AMD's driver there is no HIP runtime DLL to load. This delay-load hook then makes every HIP
// function return an error. Kernels are registered before `main`, so a failed load must not end the program.

#include <windows.h>
// After windows.h, which it needs.
#include <delayimp.h>

#include <bit>

#include "api.hpp"

namespace {

hipError_t no_driver() { return hipErrorInsufficientDriver; }

FARPROC WINAPI substitute(unsigned failure, DelayLoadInfo* /*about*/) {
  // Returning a module that lacks the function makes the loader call this hook again, for the function.
  if (failure == dliFailLoadLib) return std::bit_cast<FARPROC>(::GetModuleHandleW(L"kernel32.dll"));
  return std::bit_cast<FARPROC>(&no_driver);
}

}  // namespace

PfnDliHook __pfnDliFailureHook2 = substitute;
