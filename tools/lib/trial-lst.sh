# shellcheck shell=bash
# SPDX-License-Identifier: GPL-2.0
#
# A trial's traffic, from lnet_selftest. The first node is its console and its client.

export LST_SESSION=$$

# Both sides of each length at which a driver moves data in another way. lst takes multiples of 8.
SIZES=(8 1024 3976 3984 4096 8072 8080 16384 17408 17416 65536 262144 1048576)
ROUNDS=4

# usage: wait_for SECONDS WHAT COMMAND...
wait_for() {
	local deadline=$((SECONDS + $1))

	until "${@:3}" &>/dev/null; do
		((SECONDS < deadline)) || die "$2 within $1 seconds."
		sleep 0.2
	done
}

is_stopped() {
	lst query "$1" | grep 'is stopped' >/dev/null
}

# usage: stop_batch BATCH [--force]
stop_batch() {
	lst stop "${@:2}" "$1" >/dev/null
	is_stopped "$1"
}

# lnet_selftest can deadlock if a session ends while a batch runs.
end_session() {
	[ -f "$WORK/session" ] || return 0
	if [ -s "$WORK/session" ]; then
		(wait_for 90 "the batch did not stop" stop_batch "$(<"$WORK/session")" --force) || true
	fi
	rm "$WORK/session"
	lst end_session >/dev/null
}

# usage: start_session NID PEER_NID
start_session() {
	wait_for 20 "$2 did not answer a ping" ping_nid "$2"
	lst new_session --timeout 300 ko2iblnd-trial >/dev/null
	: >"$WORK/session"
	undo end_session
	lst add_group here "$1" >/dev/null
	lst add_group peer "$2" >/dev/null
}

# usage: add_test BATCH LOOPS CONCURRENCY TEST...
add_test() {
	lst add_test --batch "$1" --loop "$2" --concurrency "$3" --from here --to peer "${@:4}" >/dev/null
}

run_batch() {
	echo "$1" >"$WORK/session"
	lst run "$1" >/dev/null
}

check_errors() {
	local errors

	errors=$(lst show_error --session here peer)
	[ "$(grep -c 'Total 0 error nodes' <<<"$errors")" = 2 ] || die "lst counts errors or wrong data: $errors"
}

# Reads and writes each size, and one that starts at the end of a page, and compares every byte.
verify_sizes() {
	local way size before after requests=0

	lst add_batch verify >/dev/null
	for way in read write; do
		for size in "${SIZES[@]}" "$((1048576 - 4088)) off=4088"; do
			# shellcheck disable=SC2086 # The last has two words.
			add_test verify $ROUNDS 2 brw $way check=full size=$size
			requests=$((requests + 2 * ROUNDS))
		done
	done
	read -r _ _ before < <(sample)
	run_batch verify
	wait_for 300 "the transfers did not end" is_stopped verify
	check_errors
	read -r _ _ after < <(sample)
	((after - before >= requests)) || die "only $((after - before)) of $requests requests were sent on $NET."
}

# usage: start_load BATCH CONCURRENCY TEST...
start_load() {
	lst add_batch "$1" >/dev/null
	add_test "$1" -1 "${@:2}"
	run_batch "$1"
}

stop_load() {
	wait_for 90 "the batch did not stop" stop_batch "$1"
	check_errors
}
