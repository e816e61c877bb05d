# Usage: images.sh STORAGE NODEJS_PREFIX
# Builds every image for the node into the OCI layout $IMAGES, without pulling any.
set -eu
storage=$1 nodejs=$2
export BUILDAH_ISOLATION=chroot
buildah() { command buildah --root "$storage" --runroot "$TMPDIR/buildah" --storage-driver overlay "$@"; }
has_image() { buildah inspect --type image "$1" >/dev/null 2>&1; }

# Substitute for the Dockerfile's base image: Debian with Node 24 in /usr/local.
if ! has_image localhost/base; then
  echo "Building the base image" >&2
  base=$(buildah from scratch)
  root=$(buildah mount "$base")
  debootstrap --variant=minbase bookworm "$root" >/dev/null
  rm -rf "$root"/var/cache/apt "$root"/var/lib/apt "$root"/usr/share/doc "$root"/usr/share/locale
  cp -a "$nodejs/bin" "$nodejs/lib" "$root/usr/local"
  # conda's OpenSSL looks for its configuration and CA bundle under its original install prefix.
  buildah config --env OPENSSL_CONF=/dev/null --env NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt \
    --env PATH=/usr/local/bin:/usr/bin:/bin --cmd "sleep infinity" "$base"
  install -D /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
  buildah commit --quiet --rm "$base" localhost/base >/dev/null
fi

version=$(kubeadm version -o short | cut -d- -f1 | cut -d+ -f1)
if ! has_image "localhost/control-plane:$version"; then
  container=$(buildah from --pull-never localhost/base)
  for component in apiserver controller-manager scheduler; do
    buildah copy --quiet "$container" "$(command -v kube-$component)" /usr/local/bin/
  done
  buildah commit --quiet --rm "$container" "localhost/control-plane:$version" >/dev/null
fi

echo "Building deploy/Dockerfile" >&2
# The host's npm configuration is mounted only during the build.
npmrc=$(npm config get userconfig)
[ -f "$npmrc" ] && npmrc_volume="--volume=$npmrc:/root/.npmrc:ro" || npmrc_volume=
buildah build --quiet --pull-never --build-arg BASE=localhost/base $npmrc_volume \
  --file deploy/Dockerfile --tag localhost/slicekeeper . >/dev/null

save_image() { buildah push --quiet --disable-compression "$1" "oci:$IMAGES:$2"; }
save_image localhost/slicekeeper "localhost/slicekeeper:$(node -p 'require("./package.json").version')"
buildah rmi localhost/slicekeeper >/dev/null
save_image localhost/base localhost/base:1
for component in apiserver controller-manager scheduler; do
  save_image "localhost/control-plane:$version" "localhost/kube-$component:$version"
done
