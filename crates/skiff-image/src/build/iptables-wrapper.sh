#!/bin/sh
# Stands for every iptables command in kube-proxy's image, and runs it with the back end that the node uses.
# As in upstream's image, that is the one in which the kubelet has made its hint chain.
chosen=/run/iptables-back-end

has_hint() {
    for family in iptables ip6tables; do
        case $("/usr/sbin/xtables-$1-multi" "$family-save" 2>/dev/null) in
        *:KUBE-IPTABLES-HINT* | *:KUBE-KUBELET-CANARY*) return 0 ;;
        esac
    done
    return 1
}

choose() {
    if has_hint nft; then
        echo nft
    elif has_hint legacy; then
        echo legacy
    # The kubelet has made no chain yet. A node takes nftables wherever the kernel has it.
    elif /usr/sbin/xtables-nft-multi iptables -t nat -S POSTROUTING >/dev/null 2>&1; then
        echo nft
    else
        echo legacy
    fi
}

if ! read -r back_end 2>/dev/null <"$chosen"; then
    back_end=$(choose)
    echo "$back_end" 2>/dev/null >"$chosen"
fi
exec "/usr/sbin/xtables-$back_end-multi" "${0##*/}" "$@"
