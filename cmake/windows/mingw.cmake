# The toolchain file for MinGW-w64's GCC. On Windows it uses MSYS2's compiler, from the path. On Linux it uses Debian's
# cross compiler, and Wine runs the tests.
if(CMAKE_HOST_WIN32)
  set(CMAKE_CXX_COMPILER g++)
  return()
endif()

set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-posix)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-posix)
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)
set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
set(CMAKE_CROSSCOMPILING_EMULATOR wine)
