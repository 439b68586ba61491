# The decoding halves of the picture libraries, for a cross build. mingw_libraries.cmake includes this.

# The names are CMake variables that libjpeg-turbo's own build would set. There is no SIMD, which needs an assembler.
block()
  set(from ${sources}/libjpeg-turbo)
  set(made ${PROJECT_BINARY_DIR}/jpeg)
  set(JPEG_LIB_VERSION 62)
  set(LIBJPEG_TURBO_VERSION_NUMBER 0)
  set(BITS_IN_JSAMPLE 8)
  set(MEM_SRCDST_SUPPORTED 1)
  set(D_ARITH_CODING_SUPPORTED 1)
  set(INLINE inline)
  set(THREAD_LOCAL __thread)
  set(SIZE_T 8)
  configure_file(${from}/win/jconfig.h.in ${made}/jconfig.h)
  configure_file(${from}/jconfigint.h.in ${made}/jconfigint.h)
  configure_file(${from}/jversion.h.in ${made}/jversion.h)
  file(GLOB units ${from}/jd*.c ${from}/jidct*.c ${from}/jquant*.c ${from}/jmem*.c)
  list(FILTER units EXCLUDE REGEX "(565|ext|-tj|jdatadst)\\.c$")
  library_from_source(jpeg decoder::jpeg "${made};${from}" ${units}
    ${from}/jaricom.c ${from}/jcomapi.c ${from}/jerror.c ${from}/jsimd_none.c ${from}/jutils.c)
endblock()

# zlib is the one library that Debian builds for MinGW.
set(from ${sources}/libpng1.6)
configure_file(${from}/scripts/pnglibconf.h.prebuilt ${headers}/pnglibconf.h COPYONLY)
file(GLOB units ${from}/png*.c)
list(FILTER units EXCLUDE REGEX "/pngtest\\.c$")
library_from_source(png decoder::png "${from};${headers}" ${units})
target_link_libraries(png PRIVATE z)

set(from ${sources}/libwebp)
file(GLOB units ${from}/src/dec/*.c ${from}/src/dsp/*.c ${from}/src/utils/*.c ${from}/src/demux/demux.c)
list(FILTER units EXCLUDE REGEX "/[^/]*(enc|cost|ssim|writer|mips|msa|neon|sse41)[^/]*\\.c$")
library_from_source(webp decoder::webp ${from}/src ${units})
target_include_directories(webp PRIVATE ${from})

set(from ${sources}/giflib)
library_from_source(gif decoder::gif ${from}
  ${from}/dgif_lib.c ${from}/gif_err.c ${from}/gifalloc.c ${from}/openbsd-reallocarray.c)

add_library(picture_decoders INTERFACE)
target_link_libraries(picture_decoders INTERFACE jpeg png webp gif)
