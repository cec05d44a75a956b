# SPDX-License-Identifier: GPL-2.0
#
# Makes a module of each example in the doc comments of some Rust, because Kbuild
# runs no doctests outside the kernel's tree. Fails if a public type has none.

/^\/\/\/ ```/ {
	inside = !inside
	shown = 1
	print inside ? "mod example_" ++count " { use super::*;" : "}"
	next
}
inside {
	print substr($0, 5)
	next
}
/^pub\(crate\) (struct|enum|trait) / && !shown {
	print FILENAME ":" FNR ": this type has no example" >"/dev/stderr"
	missing = 1
}
!/^(\/\/\/|#\[)/ { shown = 0 }
END { exit missing }
