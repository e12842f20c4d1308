#!/bin/sh
# Usage: unpack.sh FOLDER PACKAGE...
# Unpacks Debian packages into FOLDER, with the libraries they need that this machine lacks.
set -eu
mkdir -p "$1"
cd "$1"
shift
# LLVM and Z3 are large, and serve only PostgreSQL's JIT.
libraries=$(apt-get install --simulate --no-install-recommends "$@" |
    awk '$1 == "Inst" && $2 ~ /^lib/ && $2 !~ /llvm|z3|perl/ && $3 !~ /^\[/ { print $2 }')
apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@" $libraries
for package in *.deb; do
    dpkg-deb --extract "$package" .
    rm "$package"
done
rm -rf usr/share/doc usr/share/locale usr/share/man usr/lib/postgresql/*/lib/bitcode
