# SPDX-License-Identifier: GPL-2.0
#
# Turns the files driver, nis, peers and peer_totals into Prometheus's text format.
# Numbers stay text where they can, since some awks print only 32 bits.

function family(name, type, help) {
	names[++families] = name
	types[name] = type
	helps[name] = help
}

function both(name, type, help) {
	family("ni_" name, type, help)
	family("peer_" name, type, help)
}

function emit(name, labels, value, suffix) {
	name = scope "_" name
	lines[name, ++lengths[name]] = "ko2iblnd_" name suffix "{" owner labels "} " value
}

function label(name, value) {
	return "," name "=\"" value "\""
}

function seconds(value, in_second) {
	return sprintf("%.6f", value / in_second)
}

# Reads the line's maps into "map". The keys of an inner one are numbers, so none clashes.
function read_map(    text, pairs, count, i, pair) {
	split("", map)
	text = substr($0, index($0, "{"))
	sub(/buckets: /, "", text)
	gsub(/[{} ]/, "", text)
	count = split(text, pairs, ",")
	for (i = 1; i <= count; i++)
		if (split(pairs[i], pair, ":") == 2)
			map[pair[1]] = pair[2]
}

BEGIN {
	family("broken_invariants_total", "counter", "Impossible states, each of which is a bug.")
	family("ni_in_service", "gauge", "Whether LNet may use the NI.")
	both("messages_total", "counter", "Messages on the wire, of any type.")
	both("bytes_total", "counter", "Payload, in messages and by RDMA.")
	both("rdma_bytes_total", "counter", "The part of that which moved by RDMA.")
	both("transfers_total", "counter", "Transfers that have ended.")
	both("failed_transfers_total", "counter", "Those that failed.")
	both("connects_total", "counter", "Connections that have opened.")
	both("open_connections", "gauge", "Connections that are open.")
	both("closes_total", "counter", "Open connections that have ended.")
	both("failed_handshakes_total", "counter", "Attempts and requests that never opened.")
	both("outages_total", "counter", "Times that the NI went out of service, or the peer out of reach.")
	both("outage_seconds_total", "counter", "How long those have lasted.")
	both("current_outage_seconds", "gauge", "How long the present one has, or 0.")
	both("waits_total", "counter", "Messages that waited for a resource.")
	both("wait_seconds_total", "counter", "The sum of their waits.")
	family("ni_max_waiting", "gauge", "The most messages that have waited in one queue.")
	family("ni_latency_seconds", "histogram", "From a message's queueing to its completion.")
	family("peer_latency_seconds", "summary", "From a message's queueing to its completion.")
	family("ni_oldest_message_seconds", "gauge", "How much of its timeout the oldest message has used.")
	family("peer_oldest_message_seconds", "gauge", "The same, for each peer that has a message under way.")
}

{ key = $1; sub(/:$/, "", key) }

key == "broken_invariants" { lines["broken_invariants_total", ++lengths["broken_invariants_total"]] = "ko2iblnd_broken_invariants_total " $2 }

/^- nid:/ {
	nid = $3
	scope = FILENAME == "nis" ? "ni" : "peer"
	owner = "nid=\"" nid "\""
}
key == "local_nid" { owner = "nid=\"" $2 "\"" label("peer", nid) }
key == "oldest_message_ms" { age = seconds($2, 1e3); if (scope == "ni") emit("oldest_message_seconds", "", age) }
key == "oldest_message_wait" && scope == "peer" { emit("oldest_message_seconds", label("wait", $2), age) }
FILENAME == "peers" { next }

key == "in_service" { emit(key, "", $2 == "true") }
key ~ /^(messages|bytes)_(sent|received)$/ { split(key, parts, "_"); emit(parts[1] "_total", label("direction", parts[2]), $2) }
key ~ /^(rdma_bytes|transfers|failed_transfers|connects)$/ { emit(key "_total", "", $2) }
key == "open_connections" { emit(key, "", $2) }

key == "closes" || key == "failed_handshakes" {
	read_map()
	for (cause in map)
		emit(key "_total", label("cause", cause), map[cause])
}

key == "outages" {
	read_map()
	emit("outages_total", "", map["count"])
	emit("outage_seconds_total", "", seconds(map["total_ms"], 1e3))
	emit("current_outage_seconds", "", seconds(map["current_ms"], 1e3))
}

/max_waiting:/ {
	read_map()
	emit("waits_total", label("resource", key), map["count"])
	emit("wait_seconds_total", label("resource", key), seconds(map["total_us"], 1e6))
	if (scope == "ni")
		emit("max_waiting", label("resource", key), map["max_waiting"])
}

/buckets:/ {
	read_map()
	kind = label("kind", key)
	if (scope == "ni") {
		below = 0
		for (bound = 16; bound <= 33554432; bound *= 2) {
			below += map[bound]
			emit("latency_seconds", kind label("le", seconds(bound, 1e6)), sprintf("%.0f", below), "_bucket")
		}
		emit("latency_seconds", kind label("le", "+Inf"), map["count"], "_bucket")
	}
	emit("latency_seconds", kind, seconds(map["total_us"], 1e6), "_sum")
	emit("latency_seconds", kind, map["count"], "_count")
}

END {
	for (i = 1; i <= families; i++) {
		name = names[i]
		if (!lengths[name])
			continue
		print "# HELP ko2iblnd_" name, helps[name]
		print "# TYPE ko2iblnd_" name, types[name]
		for (j = 1; j <= lengths[name]; j++)
			print lines[name, j]
	}
}
