# shellcheck shell=bash

# unpack FOLDER PACKAGE...: unpacks Debian's packages without installing them, so that no other MPI gets installed.
unpack() (
    [[ ! -e $1/unpacked ]] || return 0
    mkdir -p "$1" && cd "$1" || return
    apt-get -qq update
    apt-get -qq -o APT::Sandbox::User=root download "${@:2}"
    for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
    touch unpacked
)
