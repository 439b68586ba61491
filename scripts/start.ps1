# The twin of scripts/start for Windows, for those who build from a clone; others take the zip. It installs MSYS2 and
# what else is missing, builds for this PC, and serves a model until Ctrl-C. With no model it asks which, once.
# Untested: it has not been run on Windows.
$ErrorActionPreference = 'Stop'
$root = Split-Path $PSScriptRoot
$msys = 'C:\msys64'

function Invoke-Checked {
  $program, $rest = $args
  & $program @rest
  if ($LASTEXITCODE) { throw "$program failed with status $LASTEXITCODE" }
}

if (-not (Test-Path "$msys\usr\bin\pacman.exe")) {
  Invoke-Checked winget install --exact --id MSYS2.MSYS2 --accept-package-agreements --accept-source-agreements
}
$env:MSYSTEM = 'UCRT64'
$env:Path = "$msys\ucrt64\bin;$msys\usr\bin;$env:Path"

$backend = 'cpu'
$settings = @()
$capability = if (Get-Command nvidia-smi -ErrorAction Ignore) {
  nvidia-smi --query-gpu=compute_cap --format=csv,noheader | Where-Object { $_ -match '^\d+\.\d$' } |
    ForEach-Object { [int]($_ -replace '\.') } | Where-Object { $_ -ge 75 } | Sort-Object -Unique
}
if ($capability) {
  $backend = 'cuda'
  $settings += "-DCMAKE_CUDA_ARCHITECTURES=$($capability -join ';')"
} elseif ($env:HIP_PATH) {
  $backend = 'hip'
}

$packages = 'gcc', 'cmake', 'ninja', 'pkgconf', 'boost', 'cli11', 'curl-winssl', 'fmt', 'nlohmann-json', 'pcre2',
  'libutf8proc', 'xxhash', 'libjpeg-turbo', 'libpng', 'libwebp', 'giflib', 'stb'
if ($backend -ne 'cpu') { $packages += 'clang', 'lld', 'python-pip' }
$packages = @($packages | ForEach-Object { "mingw-w64-ucrt-x86_64-$_" })
pacman --deptest @packages | Out-Null
if ($LASTEXITCODE) { Invoke-Checked pacman --sync --refresh --needed --noconfirm @packages }
Invoke-Checked "$msys\usr\bin\bash.exe" "$root/scripts/prepare-mingw".Replace('\', '/') $backend

# The web app's libraries, of the same major releases as Debian 12's.
$libraries = @{
  MARKED    = 'npm/marked@4.2.3/marked.min.js'
  PURIFY    = 'npm/dompurify@2.5.8/dist/purify.min.js'
  HIGHLIGHT = 'gh/highlightjs/cdn-release@9.18.5/build/highlight.min.js'
  CHART     = 'npm/chart.js@3.9.1/dist/chart.min.js'
}
$folder = New-Item -ItemType Directory -Force "$root\build\web-libraries"
foreach ($name in $libraries.Keys) {
  $file = "$($folder.FullName)/$name.js".Replace('\', '/')
  if (-not (Test-Path $file)) { Invoke-WebRequest "https://cdn.jsdelivr.net/$($libraries[$name])" -OutFile $file }
  $settings += "-DSTRATA_WEB_$name=$file"
}
# KaTeX has a style sheet and fonts too, so its whole package is unpacked. MSYS2's tar would read C: as a host.
$katex = "$($folder.FullName)/package/dist/katex.min.js".Replace('\', '/')
if (-not (Test-Path $katex)) {
  $archive = Join-Path $folder.FullName katex.tgz
  Invoke-WebRequest 'https://registry.npmjs.org/katex/-/katex-0.16.4.tgz' -OutFile $archive
  Invoke-Checked "$env:SystemRoot\System32\tar.exe" -xzf $archive -C $folder.FullName package/dist
}
$settings += "-DSTRATA_WEB_KATEX=$katex"

Invoke-Checked cmake -S $root --preset "windows-$backend" --log-level=WARNING -DSTRATA_BUILD_TESTS=OFF @settings
Invoke-Checked cmake --build "$root\build\windows-$backend" --target strata-cli strata-server

$programs = "$root\build\windows-$backend\bin"
if ($args) {
  & "$programs\strata-server.exe" @args
} else {
  $config = "$env:LOCALAPPDATA\strata\server.json"
  Invoke-Checked "$programs\strata-cli.exe" setup --out $config
  & "$programs\strata-server.exe" --config $config --open
}
exit $LASTEXITCODE
