#!/usr/bin/env bash
# Builds libpool.so and libpool.a, for the Makefile and for CMake.
# Usage: build.sh CARGO_TARGET_FOLDER OUTPUT_FOLDER
set -euo pipefail

readonly SONAME=libpool.so.1
target=$(realpath -m "$1")
output=$(realpath -m "$2")
read -ra cargo <<<"${CARGO:-cargo}"

# Cargo looks for .cargo/config.toml from where it is run, not from the manifest.
cd "$(dirname "$0")/.."
# Both kinds come from one round of LTO, which is most of the build.
"${cargo[@]}" rustc --locked --release --target-dir "$target" --lib --crate-type cdylib,staticlib

mkdir -p "$output"
work=$(mktemp -d "$output/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
install "$target/release/libpool.so" "$work/$SONAME"
ln -s "$SONAME" "$work/libpool.so"
packaging/seal-archive.sh "$target/release/libpool.a" "$work/$SONAME" "$work/libpool.a"
mv -f "$work/$SONAME" "$work/libpool.so" "$work/libpool.a" "$output"
