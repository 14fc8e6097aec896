#!/bin/sh
# download.sh OWNER/MODEL/FILE DESTINATION
# Fetches a file from the Hugging Face hub, or from HF_ENDPOINT. DESTINATION appears only when whole.
set -eu

url="${HF_ENDPOINT:-https://huggingface.co}/${1%/*}/resolve/main/${1##*/}"
partial="$2.$$.partial"
trap 'rm -f "$partial"' EXIT
trap 'exit 1' HUP INT TERM

echo "Downloading $url" >&2
if [ -t 2 ]; then progress=--progress-bar; else progress=--silent; fi
if ! curl "$progress" --show-error --fail --location --retry 3 --create-dirs \
  --speed-limit 1 --speed-time "${HF_HUB_DOWNLOAD_TIMEOUT:-60}" --output "$partial" "$url"; then
  echo "Could not download $url. Try again, or put a copy at $2" >&2
  exit 1
fi
mv "$partial" "$2"
