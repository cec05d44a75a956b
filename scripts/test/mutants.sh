#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Proves the strict adapter: each of these mutants of the driver must fail a
# scenario there, and for the reason that is given.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"

copy=$TOP/build/mutants

# usage: mutant ADAPTER REASON FILE SED-SCRIPT
mutant() {
	local file=rust/$3 said=$copy/said status=0

	sed -E "$4" "$TOP/$file" >"$copy/$file"
	! cmp -s "$TOP/$file" "$copy/$file" || die "the mutation no longer applies to $file."
	LUSTRE='' PASSED='' ONLY=minilnet-$1/adapter-transfers TIMES=1 \
		"$copy/scripts/test/rig.sh" test >"$said" 2>&1 || status=$?
	cp "$TOP/$file" "$copy/$file"
	cat "$said"
	[ $status != 0 ] && grep -q '^FAILED' "$said" && grep -rqE "$2" "$copy/build/logs/minilnet-$1/adapter-transfers"
}

mkdir -p "$copy"
tar -C "$TOP" --exclude=./{build,target,.git} -c . | tar -C "$copy" -x --touch

check mutant/no-sync-for-cpu mutant mlx5-swiotlb 'magic' \
	rdma/qp/rq.rs 's/sync\(0..len as usize, false\)/sync(0..0, false)/'
check mutant/no-sync-for-device mutant mlx5-swiotlb 'magic' \
	rdma/qp/sq.rs 's/sync\(range.clone\(\), true\)/sync(0..0, true)/'
# A source's invalidation does not wait for its last WRITE.
check mutant/unfenced-invalidation mutant mlx5-swiotlb 'a source was changed or invalidated|"local QP operation error"' \
	rdma/qp/rw.rs 's/^ +Ok\(len\)$/if let (Some(it), true) = (\&inner.mr, inner.key == Key::Valid \&\& inner.written == inner.list.len()) {\
		qp.make_room(1)?; qp.sq.push(Request::Invalidate { key: it.address_and_keys().2 }, None, false)?; } &/'
check mutant/no-sink-invalidation mutant mlx5 'registered again without an invalidation' \
	rdma/qp/rw.rs 's/push\(Request::Invalidate \{ key \}, Some/push(Request::Write { address: 0, key }, Some/'
check mutant/no-source-invalidation mutant mlx5-swiotlb 'registered again without an invalidation' \
	rdma/qp/rw.rs 's/= mr.valid \|\| /= /'
check mutant/no-cq-slot mutant mlx5 'cannot take a flush' \
	rdma/qp/cqs.rs 's/make\(receives, 0\)/make(receives - 1, 0)/'
totals "$passed" "$failed" 0
