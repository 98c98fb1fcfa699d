#!/usr/bin/env bash
# Builds the release archives and their checksums.
#
#   tools/release.sh [VERSION [FOLDER]]
#
# VERSION defaults to what `git describe` says, and FOLDER to dist. PLATFORMS="linux/arm64" builds fewer than all four.
# Each Linux platform gets a second archive, whose name ends in -vulkan. Its binary can use GPUs, and needs glibc.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
version=${1:-$(git -C "$root" describe --tags --always --dirty)}
if [[ ! $version =~ ^[0-9A-Za-z][0-9A-Za-z.+-]*$ ]]; then
  echo "usage: tools/release.sh [VERSION [FOLDER]], with a version such as v1.0.0" >&2
  exit 2
fi
mkdir -p "${2:-$root/dist}"
out=$(cd "${2:-$root/dist}" && pwd)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
cd "$root"
export CGO_ENABLED=0

# The licences of Go and of the modules in the binary, which ask to travel with it.
licences() {
  {
    echo "Go $(go env GOROOT)"
    go list -tags "$1" -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/lockstep | sort -u
  } | while read -r name folder; do
    find "$folder/" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'unlicense*' -o -iname 'copying*' -o -iname 'notice*' \) | sort |
      while read -r file; do
        printf '\n==== %s: %s\n\n' "$name" "${file##*/}"
        cat "$file"
      done
  done
}

# archive builds for GOOS and GOARCH, with the build tag that it is given, if any.
archive() {
  local name=lockstep-$version-$GOOS-$GOARCH${1:+-$1}
  mkdir "$stage/$name"
  go build -tags "$1" -trimpath -ldflags "-s -w -X $(go list -m)/internal/host.release=$version" -o "$stage/$name/lockstep" ./cmd/lockstep
  cp -R LICENSE README.md docs deploy "$stage/$name"
  licences "$1" >"$stage/$name/THIRD_PARTY_LICENSES"
  tar -C "$stage" -czf "$out/$name.tar.gz" "$name"
  echo "$out/$name.tar.gz"
}

for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
  export GOOS=${platform%/*} GOARCH=${platform#*/}
  archive ""
  if [ "$GOOS" = linux ]; then
    archive vulkan
  fi
done

cd "$out"
if command -v sha256sum >/dev/null; then sum=(sha256sum); else sum=(shasum -a 256); fi
"${sum[@]}" "lockstep-$version"-*.tar.gz >SHA256SUMS
