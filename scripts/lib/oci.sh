# shellcheck shell=bash
# Packs a folder as a one-layer OCI image archive. The same files always give the same archive.

fixed_tar() { tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --format=gnu "$@"; }

# Moves FILE among the blobs of the layout in the current folder, and prints its descriptor's fields.
add_blob() { # FILE MEDIA_TYPE
  local digest
  digest=$(sha256sum <"$1")
  printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s' "$2" "${digest%% *}" "$(stat -c %s "$1")"
  mv "$1" "blobs/sha256/${digest%% *}"
}

oci_archive() ( # FOLDER NAME:TAG CONFIG_AS_JSON ARCHIVE
  files=$(realpath "$1") archive=$(realpath -m "$4") layout=$(mktemp -d)
  trap 'rm -rf "$layout"' EXIT
  architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  cd "$layout" && mkdir -p blobs/sha256 || exit
  fixed_tar -C "$files" -cf layer .
  digest=$(sha256sum <layer)
  printf '{"architecture":"%s","os":"linux","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$architecture" "$3" "${digest%% *}" >config
  printf '{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","config":{%s},"layers":[{%s}]}' \
    "$(add_blob config config.v1+json)" "$(add_blob layer layer.v1.tar)" >manifest
  printf '{"schemaVersion":2,"manifests":[{%s,"annotations":{"io.containerd.image.name":"%s","org.opencontainers.image.ref.name":"%s"}}]}' \
    "$(add_blob manifest manifest.v1+json)" "$2" "${2##*:}" >index.json
  echo '{"imageLayoutVersion":"1.0.0"}' >oci-layout
  fixed_tar -cf "$archive" oci-layout index.json blobs
)
