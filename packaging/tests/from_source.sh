# shellcheck shell=bash disable=SC2154
# FetchContent with Make, and add_subdirectory with Ninja. Part of run.sh.
#
# The two share a clone and cargo's folder, so that libpool compiles twice rather than four times.

# Commits the checkout as it is now, uncommitted changes included, to ./origin.
publish_checkout() {
  local git=(git --git-dir="$PWD/origin" --work-tree="$checkout")
  git init --quiet --bare --initial-branch=main origin
  "${git[@]}" add --all
  "${git[@]}" -c user.name=test -c user.email=test@example.com commit --quiet --no-gpg-sign -m test
}

# Only .cargo/config.toml aligns every function to 64 bytes.
check_cargo_config_applied() {
  [[ $(uname -m) == x86_64 ]] || return 0
  local symbols
  symbols=$(nm --dynamic --defined-only "$1/libpool.so.1")
  if grep -vE '^[0-9a-f]*[048c]0 ' <<<"$symbols"; then fail ".cargo/config.toml did not apply"; fi
}

check_both_builds() {
  check_consumers fetched fetched/_deps/pool-build/lib
  check_consumers added added/pool/lib
}

test_from_source() {
  # Optimising is most of the time, and the other ways test what it gives.
  export CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off
  local cargo_folder=$PWD/fetched/_deps/pool-build/cargo
  # Saves compiling cbindgen again.
  mkdir -p "$cargo_folder/release"
  cp -a "$checkout"/target/release/{.fingerprint,build,deps} "$cargo_folder/release"

  publish_checkout
  local clone=$PWD/fetched/_deps/pool-src build
  build_with_cmake fetched -G "Unix Makefiles" -DPOOL_URL="file://$PWD/origin"
  build_with_cmake added -G Ninja -DPOOL_CHECKOUT="$clone" -DPOOL_CARGO_TARGET_DIR="$cargo_folder"
  check_both_builds
  check_cargo_config_applied added/pool/lib
  [[ -z $(git -C "$clone" status --porcelain --ignored) ]] || fail "the build wrote to the sources"

  cmake --install fetched --prefix "$PWD/shipped"
  LD_LIBRARY_PATH=$PWD/shipped/lib check_output shipped/bin/c-shared

  for build in fetched added; do
    cmake --build "$build" >rebuild.log
    if grep -E 'cargo|Linking' rebuild.log; then fail "$build rebuilt with nothing changed"; fi
  done

  sed -i 's/"POOL_ERROR_DOUBLE_FREE"/"edited"/' "$clone/src/ffi/result.rs"
  for build in fetched added; do cmake --build "$build"; done
  expected="$version edited" check_both_builds
}
