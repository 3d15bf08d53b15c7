# shellcheck shell=bash

# with_time_limit SECONDS COMMAND...: a command that takes longer fails, after its stacks are shown.
with_time_limit() {
    local deadline=$((SECONDS + $1)) pid
    "${@:2}" &
    pid=$!
    while kill -0 "$pid" 2>/dev/null; do
        if ((SECONDS >= deadline)); then
            echo "no end after $1 s"
            timeout 60 gdb -q -batch -p "$pid" -ex 'thread apply all backtrace 8' 2>&1 | grep '^#\|^Thread'
            kill -KILL "$pid"
        fi
        sleep 0.1
    done
    wait "$pid"
}
