#!/bin/bash
# Usage: install-tools.sh helm|base|node|kernel FOLDER
#
# Puts Helm, the files of a base image, all that a Kubernetes node needs, or QEMU and a kernel in
# FOLDER. Debian's packages are unpacked, never installed, so nothing outside FOLDER changes and no
# service starts.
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

# conda_create PREFIX OPTION... PACKAGE...
conda_create() {
    command -v micromamba > /dev/null || fail "micromamba is needed, to get programs from conda-forge"
    rm -rf "$1"
    micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@" > /dev/null
}

# conda NAME PACKAGE=VERSION...: conda-forge builds Kubernetes for x86-64 alone, so arm64 emulates it.
conda() {
    local prefix=$tools/conda-$1
    conda_create "$prefix" --no-deps --platform linux-64 "${@:2}"
    local emulator=
    if [ "$(uname -m)" != x86_64 ]; then
        [ -d "$tools/qemu" ] || debian trixie "$tools/qemu" download qemu-user libc6-amd64-cross
        # Its loader is linked by an absolute path, which would lead out of the folder.
        ln -sf ../lib/ld-linux-x86-64.so.2 "$tools/qemu/usr/x86_64-linux-gnu/lib64/"
        emulator="'$tools/qemu/usr/bin/qemu-x86_64' -L '$tools/qemu/usr/x86_64-linux-gnu' "
        emulator+="-E LD_LIBRARY_PATH=/lib "  # Its own libraries, before any that we have.
    fi
    for program in "$prefix"/bin/*; do
        rm -f "$tools/bin/${program##*/}"
        printf '#!/bin/sh\nexec %s%s "$@"\n' "$emulator" "'$program'" > "$tools/bin/${program##*/}"
        chmod +x "$tools/bin/${program##*/}"
    done
}

release=$(. /etc/os-release && echo "${VERSION_CODENAME:-}")
if [ "$what" = helm ]; then
    conda helm3 kubernetes-helm=3.14.4  # The oldest that the chart supports.
    mv "$tools/bin/helm" "$tools/bin/helm3"
    conda helm kubernetes-helm=4.2.0
    exit
fi

case $release in
    bookworm | trixie) ;;
    *) fail "the test cluster needs Debian 12 or 13" ;;
esac
if [ "$what" = base ]; then
    # Like the Dockerfile's own base: Debian's C library, and an optimised CPython in /usr/local.
    version=$(sed -n 's/^ARG BASE_IMAGE=python:\(.*\)-slim$/\1/p' "$(dirname "$0")/../../daemonset/Dockerfile")
    base=$tools/base
    rm -rf "$base"
    mkdir -p "$base"/{etc,usr/{bin,lib,lib64}}
    mkdir -m 1777 "$base/tmp"
    debian "$release" "$scratch/root" download busybox-static libc6 libgcc-s1 libstdc++6 zlib1g
    for folder in bin lib lib64; do
        ln -s "usr/$folder" "$base/$folder"
        for from in "$scratch/root"/{,usr/}"$folder"; do
            [ ! -d "$from" ] || cp -a "$from/." "$base/usr/$folder"
        done
    done
    for program in $("$base/bin/busybox" --list); do
        [ -e "$base/bin/$program" ] || ln -s busybox "$base/bin/$program"
    done
    echo 'root:x:0:0::/root:/bin/sh' > "$base/etc/passwd"
    echo 'root:x:0:' > "$base/etc/group"
    echo 'hosts: files dns' > "$base/etc/nsswitch.conf"
    conda_create "$base/usr/local" --relocate-prefix /usr/local --always-copy --no-pyc \
        "python=$version.*=*_cp${version/./}" pip
    rm -rf "$base"/usr/lib/*/gconv "$base"/usr/local/{conda-meta,include,man,share/{doc,man,terminfo}}
    find "$base" \( -name __pycache__ -o -name '*.a' \) -prune -exec rm -rf {} +
    exit
fi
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
conda node kubernetes-{server,node,client}=1.34.3 coredns=1.8.4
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
