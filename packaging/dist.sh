#!/bin/sh
# Writes a release to the folder $1, for each Linux architecture that follows and each system in $LAPTOPS.
# "make dist" runs it, and sets its variables.
set -eu
export LC_ALL=C
umask 022

mkdir -p "$1"
dist=$(cd "$1" && pwd)
shift
rm -f "$dist"/nodegate[_-]* "$dist"/SHA256SUMS*
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r packaging/scripts packaging/nfpm.yaml "$work"

# stage installs the binary, the manual and the bill of materials below the folder $1, with the prefix $2.
stage() {
  $MAKE -s install BINARY="$work/binary" DESTDIR="$1" PREFIX="$2"
  cp "$work/sbom.cdx.json" "$work/THIRD-PARTY-NOTICES.txt" "$1$2/share/doc/nodegate/"
  find "$1$2" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
}

# build makes the binary for the system $1 and the architecture $2, and its bill of materials. It sets $name.
build() {
  name=$dist/nodegate_${VERSION}_$1_$2
  GOOS=$1 GOARCH=$2 $MAKE -s binary BINARY="$work/binary"
  go run ./packaging/bom "$work/binary" "$VERSION" "$work"
  cp "$work/sbom.cdx.json" "$name.cdx.json"
  cp "$work/THIRD-PARTY-NOTICES.txt" "$name.notices.txt"
}

# pack writes the tarball, from the folder $1 and the entries that follow.
pack() {
  tar --format=gnu --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -I 'gzip -n' -cf "$name.tar.gz" -C "$@"
}

for laptop in $LAPTOPS; do
  build "${laptop%/*}" "${laptop#*/}"
  program=nodegate$(GOOS=${laptop%/*} go env GOEXE)
  mv "$work/binary" "$work/$program"
  pack "$work" "$program" THIRD-PARTY-NOTICES.txt sbom.cdx.json
done

for arch; do
  build linux "$arch"
  stage "$work/tar" /usr/local
  pack "$work/tar/usr/local" bin lib share
  stage "$work" /usr
  for kind in deb rpm; do
    (cd "$work" && ARCH=$arch "$NFPM" package -p $kind -t "$dist")
  done
done

cd "$dist"
sha256sum nodegate[_-]* >SHA256SUMS
if [ -n "$SIGN_KEY" ]; then
  gpg --batch --local-user "$SIGN_KEY" --armor --detach-sign SHA256SUMS
fi
