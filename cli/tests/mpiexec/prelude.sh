# shellcheck shell=bash
# Functions for the tests' scripts.

# within SECONDS COMMAND...: waits for COMMAND to succeed, or ends the script.
within() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS <= deadline)) || { echo "never true: ${*:2}" >&2; exit 99; }
        sleep 0.02
    done
}

# has_lines COUNT FILE
has_lines() { [[ -e $2 && $(wc -l <"$2") -ge $1 ]]; }

# state PID: prints the letter that ps would, or Z if there is no such process.
state() { sed 's/.*) \(.\).*/\1/' "/proc/$1/stat" 2>/dev/null || echo Z; }

# all_in STATE FILE: whether each process listed in FILE is in STATE.
all_in() {
    local pid
    while read -r pid; do [[ $(state "$pid") == "$1" ]] || return 1; done <"$2"
}

# peak_memory PID: in KiB.
peak_memory() { awk '/^VmHWM/ { print $2 }' "/proc/$1/status"; }
