# Functions for scripts that run on node0 of a test cluster, and change the links to node1.
# shellcheck shell=bash

# add_link N: joins the two hosts by ethN, on a subnet of its own.
add_link() {
    local host
    ip -n node0 link add "eth$1" type veth peer name "eth$1" netns node1
    for host in 0 1; do
        ip -n node$host address add "10.77.$1.$((host + 1))/24" dev "eth$1"
        ip -n node$host link set "eth$1" addrgenmode none up
    done
    for host in node0 node1; do eventually is_running $host "eth$1"; done
}

# The kernel can take a second to mark an interface as running, and libfabric passes over it until then.
is_running() { [[ $(ip -n "$1" link show "$2") == *'state UP'* ]]; }

# limit_rate INTERFACE RATE: slows both ends.
limit_rate() {
    local host
    for host in node0 node1; do tc -n $host qdisc replace dev "$1" root tbf rate "$2" burst 32k limit 8m; done
}

# silence INTERFACE, restore INTERFACE: both ends drop all that comes in, as if a switch had failed.
silence() {
    local host
    for host in node0 node1; do
        ip netns exec $host nft "add table inet $1; add chain inet $1 in { type filter hook input priority 0; };
            add rule inet $1 in iifname $1 drop"
    done
}
restore() {
    local host
    for host in node0 node1; do ip netns exec $host nft delete table inet "$1"; done
}

sent_on() { cat "/sys/class/net/$1/statistics/tx_bytes"; }

# eventually COMMAND...: retries for a minute, which suits a busy machine.
eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || { echo "never: $*" >&2; return 1; }
        sleep 0.1
    done
}

has_sent() { (($(sent_on "$1") >= $2)); }
# carries INTERFACE: waits until it has sent another 8 MB.
carries() { eventually has_sent "$1" $(($(sent_on "$1") + 8000000)); }

has_rounds() { [[ -e rounds ]] && (($(wc -l <rounds) >= $1)); }
# advances: waits for three more rounds of the case `traffic` in tests/c/links.c.
advances() { eventually has_rounds 0 && eventually has_rounds $(($(wc -l <rounds) + 3)); }
