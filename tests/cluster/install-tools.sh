#!/bin/bash
# Usage: install-tools.sh helm|node|kernel FOLDER
#
# Puts Helm, all that a Kubernetes node needs, or QEMU and a kernel in FOLDER. Debian's packages
# are unpacked, never installed, so nothing outside FOLDER changes and no service starts.
set -euo pipefail

what=$1
mkdir -p "$2/bin"
tools=$(realpath "$2")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() { echo "$1" >&2; exit 1; }

# debian SUITE TARGET download|install PACKAGE...: `install` also brings the libraries we lack.
debian() {
    local suite=$1 target=$2 state mirror
    shift 2
    state=$(mktemp -d -p "$scratch")
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" | sed -n 1p)
    [ -n "$mirror" ] || fail "apt has no source for Debian $release"
    mkdir -p "$state/lists/partial" "$state/archives/partial" "$target"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" \
        > "$state/sources.list"
    # Debian's container images have a hook that would empty the machine's own cache.
    { echo '#clear APT::Update::Post-Invoke;'; echo '#clear APT::Update::Post-Invoke-Success;'; } \
        > "$state/apt.conf"
    local apt=(apt-get -qq -c "$state/apt.conf" -o "Dir::Etc::SourceList=$state/sources.list"
        -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state"
        -o Acquire::Languages=none -o Acquire::Retries=3 -o APT::Sandbox::User=root
        -o Debug::NoLocking=true)
    "${apt[@]}" update --error-on=any
    (cd "$state/archives" && "${apt[@]}" --download-only --no-install-recommends "$@")
    for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$target"; done
}

# conda PACKAGE=VERSION...: conda-forge builds Kubernetes for x86-64 alone, so arm64 emulates it.
conda() {
    command -v micromamba > /dev/null || fail "micromamba is needed, to get Kubernetes and Helm from conda-forge"
    rm -rf "${tools:?}/conda-$what"
    micromamba create --quiet --yes --no-deps --override-channels --channel conda-forge \
        --platform linux-64 --prefix "$tools/conda-$what" "$@" > /dev/null
    local emulator=
    if [ "$(uname -m)" != x86_64 ]; then
        [ -d "$tools/qemu" ] || debian trixie "$tools/qemu" download qemu-user libc6-amd64-cross
        # Its loader is linked by an absolute path, which would lead out of the folder.
        ln -sf ../lib/ld-linux-x86-64.so.2 "$tools/qemu/usr/x86_64-linux-gnu/lib64/"
        emulator="'$tools/qemu/usr/bin/qemu-x86_64' -L '$tools/qemu/usr/x86_64-linux-gnu' "
        emulator+="-E LD_LIBRARY_PATH=/lib "  # Its own libraries, before any that we have.
    fi
    for program in "$tools/conda-$what"/bin/*; do
        printf '#!/bin/sh\nexec %s%s "$@"\n' "$emulator" "'$program'" > "$tools/bin/${program##*/}"
        chmod +x "$tools/bin/${program##*/}"
    done
}

release=$(. /etc/os-release && echo "${VERSION_CODENAME:-}")
if [ "$what" = helm ]; then
    conda kubernetes-helm=4.2.0
    exit
fi

case $release in
    bookworm | trixie) ;;
    *) fail "the test cluster needs Debian 12 or 13" ;;
esac
if [ "$what" = kernel ]; then
    rm -rf "$tools/kernel"
    architecture=$(dpkg --print-architecture)
    case $architecture in
        amd64) emulator=qemu-system-x86 ;;
        *) emulator=qemu-system-arm ;;
    esac
    debian "$release" "$tools/kernel" install --reinstall $emulator qemu-system-{common,data} seabios
    debian "$release" "$tools/kernel" download busybox-static "linux-image-cloud-$architecture"
    # That package only names the current image.
    image=$(dpkg-deb --field "$scratch"/*/archives/linux-image-cloud-*.deb Depends | grep -o 'linux-image-[^ ,]*')
    debian "$release" "$tools/kernel" download "$image"
    exit
fi
conda kubernetes-{server,node,client}=1.34.3 coredns=1.8.4
rm -rf "$tools/debian"
debian "$release" "$tools/debian" download runc etcd-server containernetworking-plugins catatonit busybox-static
debian "$release" "$tools/debian" install --reinstall iptables libseccomp2
# Debian 12's containerd 1.6 drops the end of a burst that is written just before a container exits.
debian trixie "$tools/debian" download containerd

for program in containerd containerd-shim-runc-v2 ctr runc etcd catatonit busybox; do
    ln -sf "$(find "$tools/debian" -type f -path "*bin/$program")" "$tools/bin/"
done
libraries=$(dirname "$(find "$tools/debian" -type d -name xtables)")
for program in ip{,6}tables{,-save,-restore}; do
    printf '#!/bin/sh\nLD_LIBRARY_PATH=%s XTABLES_LIBDIR=%s exec %s %s "$@"\n' "'$libraries'" \
        "'$libraries/xtables'" "'$tools/debian/usr/sbin/xtables-nft-multi'" "$program" > "$tools/bin/$program"
    chmod +x "$tools/bin/$program"
done
