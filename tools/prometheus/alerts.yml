# SPDX-License-Identifier: GPL-2.0
#
# Alerts on the output of "ko2iblndctl metrics". The driver closes a connection when a message has
# waited for "timeout", 50 seconds by default, so 10 seconds leave time for two scrapes before that.
groups:
  - name: ko2iblnd
    rules:
      - alert: Ko2iblndLinkFlapping
        expr: increase(ko2iblnd_ni_outages_total[15m]) >= 3
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.nid }} keeps going out of service"
          description: Check its cable and switch port. outage_causes in debugfs says why.

      - alert: Ko2iblndOutOfService
        expr: ko2iblnd_ni_current_outage_seconds > 10
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.nid }} is out of service"
          description: dmesg and the file nis in debugfs name the cause.

      - alert: Ko2iblndCreditStarvation
        expr: >-
          max without (wait) (ko2iblnd_peer_oldest_message_seconds{wait="credit"}) > 10
          or
          sum without (resource) (rate(ko2iblnd_peer_wait_seconds_total{resource=~"credit|lnet_credit"}[5m]))
          / rate(ko2iblnd_peer_transfers_total[5m]) > 1
        labels:
          severity: warning
        annotations:
          summary: "Messages from {{ $labels.nid }} to {{ $labels.peer }} wait long for credits"
          description: Check the peer's load, a router's buffers, and peer_credits on both nodes.

      - alert: Ko2iblndPeerStuck
        expr: ko2iblnd_peer_oldest_message_seconds{wait!="credit"} > 10
        labels:
          severity: critical
        annotations:
          summary: "A message from {{ $labels.nid }} to {{ $labels.peer }} is stuck ({{ $labels.wait }})"
          description: "'lnetctl debug peer --nid {{ $labels.peer }}' lists what waits."

      - alert: Ko2iblndPeerSlow
        expr: rate(ko2iblnd_peer_latency_seconds_sum[5m]) / rate(ko2iblnd_peer_latency_seconds_count[5m]) > 1
        labels:
          severity: warning
        annotations:
          summary: "Transfers between {{ $labels.nid }} and {{ $labels.peer }} take over a second on average"
          description: Check the peer's load, and the fabric for loss and congestion.

      # Connections stay open while they are idle, so an NI that has had one should have one.
      - alert: Ko2iblndNoConnections
        expr: >-
          ko2iblnd_ni_open_connections == 0
          and (ko2iblnd_ni_connects_total > 0 or sum without (cause) (ko2iblnd_ni_failed_handshakes_total) > 0)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.nid }} has had no RDMA connection for five minutes"
          description: "'ko2iblndctl status' shows the last errors."

      - alert: Ko2iblndNoNet
        expr: >-
          (ko2iblnd_nis == 0 or max without (driver) (ko2iblnd_driver_info{driver="none"}))
          and max without (driver) (max_over_time(ko2iblnd_driver_info{driver!="none"}[1d]))
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has no o2ib net"
          description: "'ko2iblndctl status' says why."

      # Two nodes that connect to each other at once, or just after a restart, refuse one attempt.
      - alert: Ko2iblndHandshakesFailing
        expr: increase(ko2iblnd_ni_failed_handshakes_total{cause!~"refused_race|(refused|rejected)_stale|refused_early|requested"}[10m]) >= 3
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Handshakes of {{ $labels.nid }} keep failing ({{ $labels.cause }})"
          description: "'ko2iblndctl status' names a peer, and dmesg has the requests that this node refused."

      - alert: Ko2iblndBrokenInvariant
        expr: ko2iblnd_broken_invariants_total > 0
        labels:
          severity: warning
        annotations:
          summary: "The driver on {{ $labels.instance }} has found a bug in itself"
          description: "Send the archive that 'ko2iblndctl report' writes."

      - alert: Ko2iblndFellBack
        expr: ko2iblnd_fell_back == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} runs the C driver, because the Rust driver did not load"
          description: "'ko2iblndctl status' says why."

      - alert: Ko2iblndSwitchUnfinished
        expr: ko2iblnd_switch_unfinished == 1
        labels:
          severity: critical
        annotations:
          summary: "A switch of the driver on {{ $labels.instance }} did not finish"
          description: "Run 'ko2iblndctl switch' again, with either driver."

      - alert: Ko2iblndMetricsMissing
        expr: >-
          (max without (driver) (max_over_time(ko2iblnd_driver_info[1d])) unless max without (driver) (ko2iblnd_driver_info))
          or max without (file) (time() - node_textfile_mtime_seconds{file=~"(.*/)?ko2iblnd.prom"} > 300)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has stopped reporting the driver's metrics"
          description: "Check 'systemctl status ko2iblnd-metrics' and node_exporter."
