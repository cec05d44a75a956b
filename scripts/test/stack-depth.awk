# SPDX-License-Identifier: GPL-2.0
#
# Reads "llvm-objdump -dr" of an x86-64 object, and fails if its direct calls
# take more stack than these variables allow:
#
# upcall	the bytes in use when LNet parses or finalizes, and so may call back
# total		the bytes in use anywhere

function hex(text,	value, at) {
	for (at = 3; at <= length(text); at++)
		value = 16 * value + index("0123456789abcdef", substr(text, at, 1)) - 1
	return value
}

# The most that a call of "name" takes on its way to a function that matches
# "goal", or -1 if there is no such way.
function depth(name, goal,	key, count, callees, at, most, below) {
	key = name SUBSEP goal
	if (key in known)
		return known[key]
	known[key] = -1
	most = name ~ goal ? 0 : -1
	count = split(calls[name], callees, " ")
	for (at = 1; at <= count; at++) {
		below = depth(callees[at], goal)
		if (below > most) {
			most = below
			via[key] = callees[at]
		}
	}
	return known[key] = most < 0 ? -1 : most + frame[name]
}

function check(goal, limit,	name, top) {
	for (name in defined)
		if (top == "" || depth(name, goal) > depth(top, goal))
			top = name
	print depth(top, goal) " bytes of at most " limit ":"
	for (name = top; name != ""; name = via[name, goal])
		print "\t" frame[name] + 0 "\t" name
	return depth(top, goal) <= 0 || depth(top, goal) > limit
}

/^[0-9a-f]+ <.*>:$/ {
	current = substr($2, 2, length($2) - 3)
	defined[current]
	frame[current] = 8
}
$2 == "pushq" && !(current in called) { frame[current] += 8 }
$2 == "subq" && $4 == "%rsp" && !(current in called) { frame[current] += hex(substr($3, 2, length($3) - 2)) }
$2 == "callq" { called[current] }
$2 ~ /^(callq|j)/ && $4 ~ /^<[^+]*>$/ { calls[current] = calls[current] " " substr($4, 2, length($4) - 2) }
$2 == "R_X86_64_PLT32" { calls[current] = calls[current] " " substr($3, 1, index($3, "-0x") - 1) }

END { exit check("^lnh_(parse|msg_finalize)$", upcall) + check(".", total) }
