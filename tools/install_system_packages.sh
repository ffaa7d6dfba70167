#!/usr/bin/env bash
# Installs what the build needs on Debian or Ubuntu, if any of it is missing.
set -euo pipefail

packages=(g++ llvm-19-dev libzstd-dev zlib1g-dev libgtest-dev ccache git)
# The tests run the code that is generated for AArch64.
packages+=(qemu-user binutils-aarch64-linux-gnu)
# A Python that does not come from the system brings these itself.
python=${PYTHON:-python3}
"$python" - <<'CHECK' 2>/dev/null || packages+=(python3 python3-dev python3-venv)
import ensurepip, os, sysconfig
assert os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h"))
CHECK

if ! command -v dpkg-query >/dev/null; then
  echo "This is not Debian or Ubuntu. Weft needs the equivalents of: ${packages[*]}" >&2
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  status=$(dpkg-query -W -f='${Status}' "$package" 2>/dev/null || true)
  [[ $status == "install ok installed" ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || as_root=(sudo "${as_root[@]}")
echo "Installing ${missing[*]}"
"${as_root[@]}" apt-get update -qq || true
if ! "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}"; then
  cat >&2 <<MESSAGE

Weft could not install its system packages. Run this as root, and then try again:
  apt-get install ${missing[*]}
If your release has no llvm-19-dev, https://apt.llvm.org provides it.
MESSAGE
  exit 1
fi
