# The twin of scripts/start for Windows: installs what is missing, builds for this PC, downloads the model, and serves it
# until Ctrl-C. With no model it takes a small one, and says which Flash-Next file suits this PC.
# Untested: it has not been run on Windows.
$ErrorActionPreference = 'Stop'
$root = Split-Path $PSScriptRoot

function Invoke-Checked {
  $program, $rest = $args
  & $program @rest
  if ($LASTEXITCODE) { throw "$program failed with status $LASTEXITCODE" }
}

function Install-Package($id) {
  Invoke-Checked winget install --exact --id $id --accept-package-agreements --accept-source-agreements @args
}

function Find-VisualStudio {
  $vswhere = "${env:ProgramFiles(x86)}\Microsoft Visual Studio\Installer\vswhere.exe"
  if (Test-Path $vswhere) { & $vswhere -latest -products * -requires @components -property installationPath }
}

$components = 'VC.Tools.x86.x64', 'VC.Llvm.Clang', 'VC.CMake.Project', 'Vcpkg' |
  ForEach-Object { "Microsoft.VisualStudio.Component.$_" }
if (-not (Find-VisualStudio)) {
  $parts = ($components + 'Microsoft.VisualStudio.Workload.VCTools' | ForEach-Object { "--add $_" }) -join ' '
  Install-Package Microsoft.VisualStudio.2022.BuildTools --force --override "--wait --passive --includeRecommended $parts"
}

$preset = 'windows-cpu'
$settings = @()
if ((Get-Command nvidia-smi -ErrorAction Ignore) -and
    [double](nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader) -ge 7.5) {
  $preset = 'windows-cuda'
  $settings = @('-DCMAKE_CUDA_ARCHITECTURES=native')
  if (-not [Environment]::GetEnvironmentVariable('CUDA_PATH', 'Machine')) { Install-Package Nvidia.CUDA }
  $env:CUDA_PATH = [Environment]::GetEnvironmentVariable('CUDA_PATH', 'Machine')
  $env:Path += ";$env:CUDA_PATH\bin"
} elseif ($env:HIP_PATH) {
  $preset = 'windows-hip'
}

# This also sets VCPKG_ROOT.
& "$(Find-VisualStudio)\Common7\Tools\Launch-VsDevShell.ps1" -Arch amd64 -HostArch amd64 -SkipAutomaticLocation
Invoke-Checked cmake -S $root --preset $preset --log-level=WARNING @settings
Invoke-Checked cmake --build "$root\build\$preset" --target strata-cli strata-server

$programs = "$root\build\$preset\bin"
if ($args) {
  & "$programs\strata-server.exe" @args
} else {
  & "$programs\strata-cli.exe" doctor
  & "$programs\strata-server.exe" hf:ibm-granite/granite-3.1-1b-a400m-instruct --open
}
exit $LASTEXITCODE
