# shellcheck shell=bash disable=SC2154 # `run` sets the variables.

# Builds a Debian 12 base image with this machine's apt sources and certificates. Rust is mounted into it later.
make_base() {
  local root=$work/base mirror
  # shellcheck disable=SC2016 # The field is for apt to fill in.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  debootstrap --variant=minbase --include=ca-certificates bookworm "$root" "$mirror" >/dev/null
  rm -r "$root"/etc/apt/sources.list "$root"/var/cache/apt/archives/*.deb
  cp -R /etc/apt/{sources.list*,apt.conf.d} "$root/etc/apt"
  cp -R /usr/local/share/ca-certificates "$root/usr/local/share"
  chroot "$root" update-ca-certificates >/dev/null
  tar --create --directory "$root" . | "${podman[@]}" import --quiet --change ENV=PATH=/rust/bin:/usr/local/bin:/usr/sbin:/usr/bin - "$1" >/dev/null
}

build_image() {
  local base=localhost/kraal-test-base rust_volume=()
  "${podman[@]}" image exists $base || make_base $base
  if [ "$source" = release ]; then
    deploy/release >/dev/null
  else
    rust_volume=(--volume "$(rustc --print sysroot):/rust:ro")
  fi
  "${podman[@]}" build --format docker --network host "${limits[@]}" "${rust_volume[@]}" --tag "$image" \
    --build-arg BUILD_IMAGE=$base --build-arg "SOURCE=$source" . >"$work/build.log" 2>&1 || { cat "$work/build.log" && false; }
  "${podman[@]}" image prune --force >/dev/null
}
