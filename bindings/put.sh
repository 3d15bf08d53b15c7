# shellcheck shell=bash

# put FILE: writes standard input to FILE, and keeps the file's timestamp if its contents are the same.
# The caller sets `built` to cargo's folder.
put() {
    cat >"${built:?}/generated/next"
    install -CD -m 644 "$built/generated/next" "$1"
}
