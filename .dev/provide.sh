#!/usr/bin/env bash
# Usage: provide.sh PACKAGE [PROGRAM...]
#
# Makes a Debian or Ubuntu package usable. With root, or sudo that needs no password, it installs
# it. Otherwise it unpacks it under .venv/debian, and links its PROGRAMs, libraries and pkg-config
# files into the folders that `dev` puts on the search paths. A PROGRAM may also be a header.
# It is a shell script because it also has to provide Python.
set -euo pipefail
shopt -s nullglob

package=$1
programs=("${@:2}")
unpacked=$(dirname "$(dirname "$(readlink -f "$0")")")/.venv/debian
tree=$unpacked/trees/$package

give_up() {
    echo "dev: $1" >&2
    echo "dev: have '$package' installed (as root: apt-get install $package), then run this again" >&2
    exit 1
}

quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) || {
        echo "$output" | tail -n 20 >&2
        return 1
    }
}

# One unreachable source makes the update fail, and need not stop the install.
apt_install() {
    quietly "$@" update || true
    quietly "$@" install --yes --no-install-recommends "$package"
}

install_with() {
    echo "dev: installing $package with apt-get"
    apt_install "$@" env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=120 ||
        give_up "apt-get could not install $package"
}

# apt is told that nothing is installed, so the tree is whole whatever parts the system has.
download() {
    local state=$unpacked/apt
    rm -rf "$state/archives"
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    : >"$state/status"
    apt_install apt-get -o Debug::NoLocking=true -o APT::Get::Download-Only=true \
        -o "Dir::State::Lists=$state/lists" -o "Dir::State::status=$state/status" \
        -o "Dir::Cache=$state" -o "Dir::Cache::Archives=$state/archives" ||
        give_up "apt-get could not download $package"
}

# Relative, so that the checkout can move.
link() {
    ln -sfn "$(realpath --no-symlinks -m --relative-to="$(dirname "$2")" "$1")" "$2"
}

extract() {
    local folder archive path
    rm -rf "$tree"
    for folder in bin lib lib64 sbin; do
        mkdir -p "$tree/usr/$folder"
        ln -s "usr/$folder" "$tree/$folder"
    done
    for archive in "$unpacked"/apt/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$archive" | tar -x --keep-directory-symlink -C "$tree"
        rm "$archive"
    done
    find "$tree" -type l -lname '/*' -print0 | while IFS= read -r -d '' path; do
        link "$tree$(readlink "$path")" "$path"
    done
}

# A compiler must be told where its own C library is.
expose_compiler() {
    cat >"$unpacked/bin/$1" <<WRAPPER
#!/bin/sh
tree=\$(readlink -f "\$(dirname "\$0")/../trees/$package")
exec "\$tree/usr/bin/$2" --sysroot="\$tree" "\$@"
WRAPPER
    chmod +x "$unpacked/bin/$1"
}

expose() {
    local program file
    mkdir -p "$unpacked"/{bin,include,lib,pkgconfig}
    # Only libraries that the system lacks: its C library must stay the one that matches its loader.
    # The first tree to bring one keeps it, as Rust looks for its standard library beside its own.
    for file in "$tree"/usr/lib/*-linux-gnu/*.so*; do
        if [[ ! -e ${file#"$tree"} && ! -e ${file#"$tree/usr"} && ! -e $unpacked/lib/${file##*/} ]]; then
            link "$file" "$unpacked/lib/${file##*/}"
        fi
    done
    for file in "$tree"/usr/{share,lib,lib/*-linux-gnu}/pkgconfig/"$package"*.pc; do
        sed "s|=/usr|=\${pcfiledir}/../trees/$package/usr|" "$file" >"$unpacked/pkgconfig/${file##*/}"
    done
    for program in "${programs[@]}"; do
        rm -f "$unpacked/bin/$program"
        case $program in
        cc | gcc) expose_compiler "$program" gcc ;;
        c++ | g++) expose_compiler "$program" g++ ;;
        *.h) link "$(find "$tree/usr/include" -name "$program" -print -quit)" "$unpacked/include/$program" ;;
        *) link "$tree/usr/bin/$program" "$unpacked/bin/$program" ;;
        esac
    done
}

command -v apt-get >/dev/null || give_up "$package is missing, and there is no apt-get to fetch it"
if [[ $EUID -eq 0 ]]; then
    install_with
elif sudo -n true 2>/dev/null; then
    install_with sudo -n
else
    echo "dev: unpacking $package into .venv/debian, as installing it would need root"
    download
    extract
    expose
fi
